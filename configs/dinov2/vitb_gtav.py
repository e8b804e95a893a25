_base_ = [
    "../_base_/models/dinov2_vitb.py",
    "../_base_/datasets/gtav_512.py",
    "../_base_/schedules/adapters_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(341, 341)))
