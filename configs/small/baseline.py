# The small benchmark. docs/results.md describes its data and gives its scores.
_base_ = [
    "../_base_/models/deeplabv3plus_r18_light.py",
    "../_base_/datasets/small_streets.py",
    "../_base_/schedules/poly_40k.py",
    "../_base_/default_runtime.py",
]
train_cfg = dict(max_iters=600)
auto_scale_lr = dict(base_batch_size=4)
