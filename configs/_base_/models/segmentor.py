# The settings common to all networks. Without an `augmenter`, DGSegmentor is plain training.
model = dict(
    type="DGSegmentor",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size_divisor=1,
    ),
    test_cfg=dict(mode="whole"),
)
