_base_ = "loveda_rural_to_urban_baseline.py"
train_dataloader = dict(dataset=dict(region="urban"))
val_dataloader = dict(dataset=dict(select=["rural"]))
test_dataloader = val_dataloader
