_base_ = "deeplabv3plus.py"
model = dict(
    backbone=dict(
        type="DGResNet",
        depth=50,
        strides=(1, 2, 2, 1),
        dilations=(1, 1, 1, 2),
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet50.tv_in1k"),
    ),
    decode_head=dict(in_channels=(256, 2048), in_index=(0, 3)),
    auxiliary_head=dict(in_channels=1024, in_index=2),
)
