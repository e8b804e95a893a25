_base_ = "isw.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
