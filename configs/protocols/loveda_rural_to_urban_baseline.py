_base_ = [
    "../_base_/models/deeplabv3plus_r50.py",
    "../_base_/datasets/loveda.py",
    "../_base_/schedules/poly_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(decode_head=dict(num_classes=7), auxiliary_head=dict(num_classes=7))
train_cfg = dict(max_iters=10000, val_interval=2500)
