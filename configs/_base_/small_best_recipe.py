# The data, optimizer and schedule of small/best.py and small/edge.py. Tuned on the idda_* sets.
_base_ = ["datasets/small_streets.py", "schedules/adamw_40k.py", "default_runtime.py"]
train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomScaleCrop", crop_size=192, scale_range=(0.5, 1.25), flip_prob=0.5),
            dict(type="RandomColorJitter", prob=0.8),
            dict(type="RandomGaussianBlur", prob=0.5),
            dict(type="PackSegInputs"),
        ]
    )
)
optim_wrapper = dict(optimizer=dict(lr=2e-3), paramwise_cfg=dict(backbone=0.2))
train_cfg = dict(max_iters=650)
auto_scale_lr = dict(base_batch_size=4)
