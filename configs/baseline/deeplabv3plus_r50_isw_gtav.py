_base_ = "deeplabv3plus_r50_gtav.py"
model = dict(
    backbone=dict(style_norm=dict(type="InstanceNorm", affine=False)),
    regularizers=[dict(type="ISW", weight=0.6, clusters=3)],
)
default_hooks = dict(isw=dict(type="ISWHook"))
