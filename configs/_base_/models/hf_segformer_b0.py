# SegFormer from transformers, whose defaults are those of B0.
_base_ = "segmentor.py"
model = dict(
    backbone=dict(
        type="HuggingFaceNetwork",
        num_labels=19,
        architecture=dict(model_type="segformer"),
        init_cfg=dict(type="Pretrained", checkpoint="hf://nvidia/mit-b0"),
    ),
    decode_head=dict(type="LogitsHead", num_classes=19),
)
