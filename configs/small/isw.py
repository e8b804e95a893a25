_base_ = "baseline.py"
model = dict(
    backbone=dict(style_norm=dict(type="InstanceNorm", affine=False)),
    regularizers=[dict(type="ISW")],
)
# The recipe's warm-up fraction (4,644 of 40,000 iterations), and far fewer images for the masks.
default_hooks = dict(isw=dict(type="ISWHook", warmup_iters=70, rounds=3, image_count=24))
