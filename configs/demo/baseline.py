# The baseline of `advstyle demo`: a tiny network with random weights, on generated scenes.
_base_ = [
    "../_base_/models/deeplabv3plus_r18_light.py",
    "../_base_/datasets/evaluation.py",
    "../_base_/schedules/poly_40k.py",
    "../_base_/default_runtime.py",
]
classes = ["road", "sidewalk", "building", "vegetation", "sky", "car"]
model = dict(
    backbone=dict(stem_channels=16, base_channels=8, init_cfg=None),
    decode_head=dict(in_channels=(8, 64), channels=24, low_channels=16, num_classes=len(classes)),
    auxiliary_head=None,
)
train_dataloader = dict(
    sampler=dict(type="SourceSampler"),
    dataset=dict(
        type="SegFolder",
        data_root="work_dirs/demo/data/noon",
        classes=classes,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomScaleCrop", crop_size=80, scale_range=(0.85, 1.25)),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_dataloader = dict(
    num_workers=0,
    dataset=dict(
        domains=dict(
            sunset=dict(type="SegFolder", data_root="work_dirs/demo/data/sunset", classes=classes),
            fog=dict(type="SegFolder", data_root="work_dirs/demo/data/fog", classes=classes),
            night=dict(type="SegFolder", data_root="work_dirs/demo/data/night", classes=classes),
        )
    ),
)
test_dataloader = val_dataloader
train_cfg = dict(max_iters=400)
optim_wrapper = dict(optimizer=dict(lr=0.05))
auto_scale_lr = dict(base_batch_size=8)
adaptation = dict(length=0.3)  # for the time limit of the demo
