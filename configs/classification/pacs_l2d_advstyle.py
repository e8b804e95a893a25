_base_ = "pacs_l2d.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0, reference_batch=128))
