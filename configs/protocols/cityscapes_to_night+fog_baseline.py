_base_ = [
    "../_base_/models/deeplabv3plus_r50.py",
    "../_base_/datasets/cityscapes.py",
    "../_base_/schedules/poly_40k.py",
    "../_base_/default_runtime.py",
]
val_dataloader = dict(dataset=dict(select=["dark_zurich", "foggy_cityscapes"]))
test_dataloader = val_dataloader
