_base_ = "evaluation.py"
val_dataloader = dict(
    num_workers=4,
    pin_memory=True,
    dataset=dict(
        domains=dict(
            cityscapes=dict(type="Cityscapes", data_root="data/cityscapes"),
            bdd100k=dict(type="BDD100K", data_root="data/bdd100k"),
            mapillary=dict(type="Mapillary", data_root="data/mapillary"),
            acdc=dict(type="ACDC", data_root="data/acdc"),
            **{
                f"acdc_{condition}": dict(type="ACDC", data_root="data/acdc", condition=condition)
                for condition in ("fog", "night", "rain", "snow")
            },
            dark_zurich=dict(type="DarkZurich", data_root="data/dark_zurich"),
            foggy_cityscapes=dict(type="FoggyCityscapes", data_root="data/cityscapes"),
            camvid=dict(type="CamVid", data_root="data/camvid"),
        ),
        select=["cityscapes", "bdd100k", "mapillary"],  # the paper's; --targets overrides it
    ),
)
test_dataloader = val_dataloader
