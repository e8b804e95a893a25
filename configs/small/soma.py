# SoMA's recipe, scaled to the depth and schedule of dinov2.py, with that learning rate and head.
_base_ = "dinov2.py"
model = dict(backbone=dict(rank=16, first_block=4, adapter_init="soma"))
optim_wrapper = dict(optimizer=dict(weight_decay=0.05), paramwise_cfg=dict(backbone=0.5))
param_scheduler = [
    *_base_.param_scheduler,
    dict(
        type="CosineAnnealingParamScheduler",
        param_name="weight_decay",
        eta_min=1e-5,
        by_epoch=False,
    ),
]
custom_hooks = [dict(type="EMAHook", begin_iter=270, momentum=0.01)]
