# The counterpart of small/best.py.
_base_ = [
    "../_base_/models/deeplabv3plus_r50.py",
    "../_base_/datasets/gtav.py",
    "../_base_/schedules/adamw_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(augmenter=dict(type="RandStyle"), share=0.5)
# A tenth of the small recipe's learning rates, since the run is sixty times as long.
optim_wrapper = dict(optimizer=dict(lr=2e-4), paramwise_cfg=dict(backbone=0.2))
