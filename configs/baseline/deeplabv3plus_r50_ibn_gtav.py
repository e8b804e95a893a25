_base_ = "deeplabv3plus_r50_gtav.py"
model = dict(backbone=dict(style_norm=dict(type="InstanceNorm", affine=True)))
