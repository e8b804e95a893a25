_base_ = "../best/deeplabv3plus_r50_gtav.py"
val_dataloader = dict(dataset=dict(select=["cityscapes"]))
test_dataloader = val_dataloader
