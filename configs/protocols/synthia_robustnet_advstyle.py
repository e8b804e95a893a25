_base_ = "synthia_robustnet_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
