_base_ = "dinov2.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
