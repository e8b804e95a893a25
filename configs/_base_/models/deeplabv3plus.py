# The settings of DeepLabV3+ that are common to all backbones.
_base_ = "segmentor.py"
norm_cfg = dict(type="SyncBN")
model = dict(
    backbone=dict(norm_cfg=norm_cfg),
    decode_head=dict(type="DeepLabV3PlusHead", num_classes=19, norm_cfg=norm_cfg),
    auxiliary_head=dict(type="DeepSupervisionHead", num_classes=19, norm_cfg=norm_cfg),
)
