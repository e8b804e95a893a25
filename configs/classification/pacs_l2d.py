_base_ = "pacs_erm.py"
model = dict(
    type="L2D",
    size=224,
    data_preprocessor=dict(jitter_strength=0.0, hue=0.0, grayscale_prob=0.0, mirror=False),
    head=dict(type="L2DHead"),
)
optim_wrapper = dict(optimizer=dict(lr=0.001, nesterov=True))
