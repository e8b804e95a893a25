_base_ = "dinov2_vits.py"
model = dict(
    backbone=dict(
        arch="vit_base_patch14_dinov2",
        stride=16,
        rank=16,
        init_cfg=dict(checkpoint="hf://timm/vit_base_patch14_dinov2.lvd142m"),
    ),
    decode_head=dict(in_channels=(768,) * 4, channels=128, cells=4),
)
