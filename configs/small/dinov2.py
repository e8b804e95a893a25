# Tuned on the idda_* sets, to take at most twice the time of advstyle.py.
_base_ = [
    "../_base_/models/dinov2_vits.py",
    "../_base_/datasets/small_streets.py",
    "../_base_/schedules/adamw_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(decode_head=dict(cells=4, channels=64))
optim_wrapper = dict(paramwise_cfg=dict(backbone=0.3))
train_cfg = dict(max_iters=900)
auto_scale_lr = dict(base_batch_size=4)
