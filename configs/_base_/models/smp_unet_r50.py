# A U-Net from segmentation_models_pytorch, on timm's ResNet-50.
_base_ = "segmentor.py"
model = dict(
    backbone=dict(
        type="SMPNetwork",
        arch="unet",
        encoder_name="tu-resnet50.tv_in1k",
        classes=19,
        init_cfg=dict(type="Factory", encoder_weights=True),
    ),
    decode_head=dict(type="LogitsHead", num_classes=19),
)
