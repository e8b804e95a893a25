_base_ = "../dinov2/vitl_gtav.py"
train_dataloader = dict(dataset=dict(type="Cityscapes", data_root="data/cityscapes", split="train"))
val_dataloader = dict(dataset=dict(select=["acdc_fog", "acdc_night", "acdc_rain", "acdc_snow"]))
test_dataloader = val_dataloader
