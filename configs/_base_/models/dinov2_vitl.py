_base_ = "dinov2_vitb.py"
model = dict(
    backbone=dict(
        arch="vit_large_patch14_dinov2",
        out_indices=(7, 11, 15, 23),
        init_cfg=dict(checkpoint="hf://timm/vit_large_patch14_dinov2.lvd142m"),
    ),
    decode_head=dict(in_channels=(1024,) * 4),
)
