# DINOv2 ViT-S, frozen, with low-rank adapters and a light decoder.
_base_ = "segmentor.py"
model = dict(
    backbone=dict(
        type="DINOv2",
        arch="vit_small_patch14_dinov2",
        out_indices=(2, 5, 8, 11),
        rank=8,
        antialias=True,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/vit_small_patch14_dinov2.lvd142m"),
    ),
    decode_head=dict(
        type="TokenHead", in_channels=(384,) * 4, in_index=(0, 1, 2, 3), num_classes=19
    ),
)
