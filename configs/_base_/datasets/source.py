# The paper's augmentation and loader. Other files say which data set it reads.
_base_ = "real_streets.py"
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomScaleCrop", crop_size=768, scale_range=(0.5, 2.0), flip_prob=0.5),
    dict(type="RandomColorJitter", prob=0.5),
    dict(type="RandomGaussianBlur", prob=1.0),
    dict(type="PackSegInputs"),
]
# The training loop chooses `batch_size` from the recipe's total, and `num_workers` from the cores.
train_dataloader = dict(
    pin_memory=True,
    sampler=dict(type="SourceSampler", class_uniform_ratio=0.5, tile_size=1024),
    dataset=dict(pipeline=train_pipeline),
)
