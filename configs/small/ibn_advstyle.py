_base_ = "ibn.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
