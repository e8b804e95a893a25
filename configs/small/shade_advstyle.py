_base_ = "shade.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
