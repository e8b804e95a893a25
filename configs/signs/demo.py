"""The config of `advstyle signs demo`, for synthetic signs."""

_base_ = "own_data.py"

data = dict(data_root="work_dirs/signs_demo/data")
split = dict(stream=0.15)
model = dict(size=32, latent_dim=32, channels=(16, 32, 64), transformers=(None, None))
train = dict(iterations=400, batch_size=64)
stylizer = dict(type="TextureStylizer", mask_train_iters=400)
retrain = dict(iterations=400, batch_size=64)
experiment = dict(
    degradations=dict(graffiti=None, fading=None),
    note="The signs and their rust are generated: these scores demonstrate the loop, and do "
    "not apply to real signs.",
)
