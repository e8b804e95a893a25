_base_ = "deeplabv3plus.py"
model = dict(
    backbone=dict(
        type="DGMobileNetV2",
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/mobilenetv2_100.ra_in1k"),
    ),
    decode_head=dict(in_channels=(32, 1280), in_index=(0, 2)),
    auxiliary_head=dict(in_channels=320, in_index=1),
)
