# ERM with the training recipe of JiGen's code: the baseline of digits_jigen_sgd.py.
_base_ = "digits_erm.py"
model = dict(
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], crop_area=(0.9, 1.0)
    )
)
optim_wrapper = dict(optimizer=dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=5e-4))
param_scheduler = [dict(type="RelativeStepLR", milestone_ratio=0.8, gamma=0.1, by_epoch=False)]
train_cfg = dict(max_iters=None, epochs=30)
auto_scale_lr = dict(base_batch_size=64)
