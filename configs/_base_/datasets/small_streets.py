_base_ = "evaluation.py"
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomScaleCrop", crop_size=128, scale_range=(0.5, 1.25)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(
    sampler=dict(type="SourceSampler"),
    dataset=dict(type="SegFolder", data_root="data/streets/idda", pipeline=train_pipeline),
)

# CamVid has 11 classes, each of which covers one or more Cityscapes classes.
camvid_classes = {
    "traffic light": "traffic sign",
    "wall": "building",
    "terrain": "vegetation",
    "truck": "car",
    "bus": "car",
    "train": "car",
    "bicycle": "rider",
    "motorcycle": "rider",
}
val_dataloader = dict(
    num_workers=0,
    dataset=dict(
        domains=dict(
            idda_val=dict(type="SegFolder", data_root="data/streets/idda_val"),
            idda_sunset=dict(type="SegFolder", data_root="data/streets/idda_sunset"),
            idda_rain=dict(type="SegFolder", data_root="data/streets/idda_rain"),
            camvid_day=dict(
                type="SegFolder", data_root="data/streets/camvid_day", merge_classes=camvid_classes
            ),
            camvid_dusk=dict(
                type="SegFolder", data_root="data/streets/camvid_dusk", merge_classes=camvid_classes
            ),
            bdd100k=dict(type="SegFolder", data_root="data/streets/bdd100k"),
        ),
        select=["idda_sunset", "idda_rain", "camvid_day", "camvid_dusk", "bdd100k"],
    ),
)
test_dataloader = val_dataloader
source_validation = "idda_val"
