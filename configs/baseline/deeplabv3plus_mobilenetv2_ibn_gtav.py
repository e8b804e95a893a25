_base_ = "deeplabv3plus_mobilenetv2_gtav.py"
model = dict(backbone=dict(style_norm=dict(type="InstanceNorm", affine=True)))
