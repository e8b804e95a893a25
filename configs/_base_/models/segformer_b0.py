# MMSegmentation's own SegFormer.
_base_ = __import__("mmseg").__path__[0] + "/.mim/configs/_base_/models/segformer_mit-b0.py"
checkpoint = (
    "https://mmassets.onedl.ai/mmsegmentation/v0.5/pretrain/segformer/mit_b0_20220624-7e0fe6dd.pth"
)
model = dict(
    type="DGSegmentor",
    data_preprocessor=dict(size_divisor=1),
    backbone=dict(init_cfg=dict(type="Pretrained", checkpoint=checkpoint)),
)
