# Mask2Former from transformers. Only its backbone is pretrained, on ImageNet.
_base_ = "segmentor.py"
model = dict(
    backbone=dict(
        type="HuggingFaceNetwork",
        num_labels=19,
        architecture=dict(
            model_type="mask2former",
            backbone_config=dict(model_type="swin", drop_path_rate=0.3, out_indices=[1, 2, 3, 4]),
        ),
        init_cfg=dict(type="Pretrained", checkpoint="hf://microsoft/swin-tiny-patch4-window7-224"),
    ),
    decode_head=dict(type="MaskClassificationHead", num_classes=19),
)
find_unused_parameters = True  # the backbone never runs Swin's last norm
