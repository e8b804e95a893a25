# For transformers: all of GTAV in 512 px crops, and targets resized to a shorter side of 512 px.
# The predictions are upsampled, and scored at the labels' size.
_base_ = "gtav.py"
train_dataloader = dict(
    dataset=dict(
        split="all",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations"),
            dict(type="RandomScaleCrop", crop_size=512, scale_range=(0.25, 1.0), flip_prob=0.5),
            dict(type="RandomColorJitter", prob=0.5),
            dict(type="PackSegInputs"),
        ],
    )
)
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(2048, 512), keep_ratio=True),
    dict(type="LoadAnnotations"),
    dict(type="PackSegInputs"),
]
tta_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="TestTimeAug",
        transforms=[
            [dict(type="Resize", scale=(4 * s, s), keep_ratio=True) for s in (512, 640, 768)],
            [dict(type="RandomFlip", prob=p, direction="horizontal") for p in (0.0, 1.0)],
            [dict(type="LoadAnnotations")],
            [dict(type="PackSegInputs")],
        ],
    ),
]
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader
