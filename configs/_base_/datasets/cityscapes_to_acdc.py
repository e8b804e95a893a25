# `mean` averages the four conditions. The report also gives one mIoU over all their frames.
_base_ = "cityscapes.py"
val_dataloader = dict(dataset=dict(select=["acdc_fog", "acdc_night", "acdc_rain", "acdc_snow"]))
test_dataloader = val_dataloader
