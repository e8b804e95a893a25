_base_ = "gtav+synthia.py"
train_dataloader = dict(
    dataset=dict(domains=dict(urbansyn=dict(type="UrbanSyn", data_root="data/urbansyn")))
)
