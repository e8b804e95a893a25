# For edge devices. Every activation is a ReLU, which int8 runtimes fuse into its convolution.
_base_ = "segmentor.py"
norm_cfg = dict(type="SyncBN")
model = dict(
    backbone=dict(
        type="DGTimmBackbone",
        arch="mobilenetv4_conv_small",
        out_indices=(1, 2, 3, 4),
        norm_cfg=norm_cfg,
        init_cfg=dict(
            type="Pretrained", checkpoint="hf://timm/mobilenetv4_conv_small.e2400_r224_in1k"
        ),
    ),
    decode_head=dict(
        type="LightFPNHead",
        in_channels=(32, 64, 96, 960),
        channels=(32, 64, 96, 128),
        num_classes=19,
        norm_cfg=norm_cfg,
    ),
)
