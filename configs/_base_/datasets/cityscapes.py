_base_ = "source.py"
train_dataloader = dict(dataset=dict(type="Cityscapes", data_root="data/cityscapes", split="train"))
val_dataloader = dict(dataset=dict(select=["bdd100k", "mapillary"]))
test_dataloader = val_dataloader
