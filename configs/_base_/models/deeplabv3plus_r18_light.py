# Stride 32 and a narrow head: small enough to train on one CPU core.
_base_ = "deeplabv3plus.py"
model = dict(
    backbone=dict(
        type="DGResNet",
        depth=18,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    decode_head=dict(
        in_channels=(64, 512), in_index=(0, 3), channels=64, low_channels=24, dilations=(1, 2, 3)
    ),
    auxiliary_head=dict(in_channels=256, in_index=2, channels=64),
)
