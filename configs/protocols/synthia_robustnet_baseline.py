_base_ = [
    "../_base_/models/deeplabv3plus_r50.py",
    "../_base_/datasets/synthia.py",
    "../_base_/schedules/poly_40k.py",
    "../_base_/default_runtime.py",
]
train_dataloader = dict(dataset=dict(split="train"))
