_base_ = "source.py"
train_dataloader = dict(dataset=dict(type="GTAV", data_root="data/gtav", split="train"))
