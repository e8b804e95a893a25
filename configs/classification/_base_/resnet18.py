# The PACS recipe without its data: ImageNet's ResNet-18, the augmentation and the schedule.
_base_ = "runtime.py"
model = dict(
    type="DGClassifier",
    data_preprocessor=dict(
        type="BatchPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        to_rgb=True,
        crop_area=(0.8, 1.0),
        flip_prob=0.5,
        jitter_strength=0.4,
        hue=0.4,
        grayscale_prob=0.1,
        mirror=True,
    ),
    backbone=dict(
        type="mmseg.DGResNet",
        depth=18,
        out_indices=(3,),
        norm_cfg=dict(type="BN"),
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.tv_in1k"),
    ),
    neck=dict(type="GlobalAveragePooling"),
    head=dict(type="LinearClsHead", in_channels=512, num_classes=7),
)

pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=224, backend="pillow"),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    num_workers=0,  # the images are in memory
    persistent_workers=False,
    sampler=dict(type="SourceSampler"),
    collate_fn=dict(type="label_collate"),
    dataset=dict(type="MultiDomainDataset", pipeline=pipeline),
)
val_dataloader = dict(
    batch_size=64,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    collate_fn=dict(type="default_collate"),
    dataset=dict(type="MultiDomainDataset", pipeline=pipeline),
)
test_dataloader = val_dataloader

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="FusedOptimWrapperConstructor",
    optimizer=dict(type="SGD", lr=0.004, momentum=0.9, weight_decay=5e-4),
)
param_scheduler = [dict(type="RelativeStepLR", milestone_ratio=0.8, gamma=0.1, by_epoch=False)]
train_cfg = dict(type="ResumableTrainLoop", epochs=30, val_interval=None)
auto_scale_lr = dict(enable=False, base_batch_size=64)
