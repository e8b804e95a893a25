# Train on the first 10,000 images of MNIST. No normalization beyond [0, 1], and no augmentation.
_base_ = "_base_/runtime.py"
model = dict(
    type="DGClassifier",
    data_preprocessor=dict(type="BatchPreprocessor", mean=[0.0] * 3, std=[255.0] * 3, to_rgb=True),
    backbone=dict(type="DigitsNet"),
    head=dict(type="LinearClsHead", in_channels=1024, num_classes=10, init_cfg=None),
)

pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=32, backend="pillow"),
    dict(type="PackInputs"),
]
train_dataloader = dict(
    num_workers=0,  # the images are in memory
    persistent_workers=False,
    sampler=dict(type="SourceSampler"),
    collate_fn=dict(type="label_collate"),
    dataset=dict(
        type="DigitsMNIST",
        data_root="data/digits/mnist",
        split="train",
        max_samples=10000,
        pipeline=pipeline,
    ),
)
val_dataloader = dict(
    batch_size=256,
    num_workers=0,
    persistent_workers=False,
    sampler=dict(type="DefaultSampler", shuffle=False),
    collate_fn=dict(type="default_collate"),
    dataset=dict(
        type="MultiDomainDataset",
        domains=dict(
            svhn=dict(type="DigitsSVHN", data_root="data/digits/svhn"),
            mnist_m=dict(type="DigitsMNISTM", data_root="data/digits/mnist_m"),
            syn=dict(type="DigitsSYN", data_root="data/digits/syn"),
            usps=dict(type="DigitsUSPS", data_root="data/digits/usps"),
        ),
        pipeline=pipeline,
    ),
)
test_dataloader = val_dataloader

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="FusedOptimWrapperConstructor",
    optimizer=dict(type="Adam", lr=1e-4),
)
train_cfg = dict(type="ResumableTrainLoop", max_iters=10001, val_interval=None)
auto_scale_lr = dict(enable=False, base_batch_size=32)
