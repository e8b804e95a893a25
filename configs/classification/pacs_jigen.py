_base_ = "pacs_erm.py"
model = dict(
    data_preprocessor=dict(grayscale_prob=0.0, mirror=False),  # JiGen does it by tile
    regularizers=[dict(type="JiGen", in_channels=512)],
)
optim_wrapper = dict(optimizer=dict(lr=0.001))
auto_scale_lr = dict(base_batch_size=128)
