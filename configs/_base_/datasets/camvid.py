# Trains on the daytime frames, so that dusk is an unseen condition.
_base_ = "source.py"
_base_.train_dataloader.dataset.pipeline[2].crop_size = 512
train_dataloader = dict(
    dataset=dict(type="CamVid", data_root="data/camvid", split="train", condition="day"),
    sampler=dict(tile_size=None),
)
val_dataloader = dict(
    dataset=dict(
        domains={
            f"camvid_{condition}": dict(type="CamVid", data_root="data/camvid", condition=condition)
            for condition in ("day", "dusk")
        },
        select=["camvid_day", "camvid_dusk"],
    )
)
test_dataloader = val_dataloader
