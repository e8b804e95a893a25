_base_ = [
    "../_base_/models/dinov3_vits.py",
    "../_base_/datasets/gtav_512.py",
    "../_base_/schedules/adapters_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(
    augmenter=dict(type="AdvStyle", gamma=3.0),
    test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(341, 341)),
)
