_base_ = "baseline.py"
model = dict(backbone=dict(style_norm=dict(type="SwitchableWhitening")))
