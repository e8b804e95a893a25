_base_ = "cityscapes_to_bdd100k+mapillary_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
