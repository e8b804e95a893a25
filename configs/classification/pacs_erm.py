# Train on `photo`, and score all images of the other three. See --source and --each-source.
_base_ = "_base_/resnet18.py"
domains = ["art_painting", "cartoon", "sketch", "photo"]
train_dataloader = dict(
    dataset=dict(
        domains={name: dict(type="PACS") for name in domains},
        shared=dict(data_root="data/pacs", split="train"),
        select=["photo"],
    )
)
val_dataloader = dict(
    dataset=dict(
        domains={name: dict(type="PACS") for name in domains},
        shared=dict(data_root="data/pacs", split="all"),
        select=["art_painting", "cartoon", "sketch"],
    )
)
test_dataloader = val_dataloader
