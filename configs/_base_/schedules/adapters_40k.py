# For a frozen backbone: Rein's learning rate and weight decay for its adapters and head.
_base_ = "adamw_40k.py"
optim_wrapper = dict(optimizer=dict(lr=1e-4, weight_decay=0.05), paramwise_cfg=dict(backbone=1.0))
auto_scale_lr = dict(base_batch_size=4)
