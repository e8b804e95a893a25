_base_ = "deeplabv3plus_r101_synthia.py"
model = dict(backbone=dict(style_norm=dict(type="InstanceNorm", affine=True)))
