_base_ = [
    "../_base_/models/deeplabv3plus_mobilenetv2.py",
    "../_base_/datasets/gtav.py",
    "../_base_/schedules/poly_40k.py",
    "../_base_/default_runtime.py",
]
