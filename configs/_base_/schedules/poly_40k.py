optim_wrapper = dict(
    type="OptimWrapper",
    constructor="FusedOptimWrapperConstructor",
    optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=5e-4),
)
# With no `end`, the decay follows train_cfg.max_iters.
param_scheduler = [dict(type="PolyLR", power=0.9, eta_min=0.0, by_epoch=False)]
train_cfg = dict(type="ResumableTrainLoop", max_iters=40000, val_interval=10000)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
# The recipe's total batch, divided among the GPUs unless train_dataloader.batch_size is set.
auto_scale_lr = dict(enable=False, base_batch_size=16)
