_base_ = "cityscapes_to_night+fog_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
