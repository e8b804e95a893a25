_base_ = "deeplabv3plus_mobilenetv2_gtav.py"
model = dict(
    backbone=dict(style_norm=dict(type="InstanceNorm", affine=False)),
    regularizers=[dict(type="ISW", weight=1.0, clusters=20)],
)
default_hooks = dict(isw=dict(type="ISWHook"))
