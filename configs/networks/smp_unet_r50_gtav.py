_base_ = [
    "../_base_/models/smp_unet_r50.py",
    "../_base_/datasets/gtav_512.py",
    "../_base_/schedules/adamw_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(
    augmenter=dict(type="AdvStyle", gamma=3.0),
    test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(341, 341)),
)
optim_wrapper = dict(paramwise_cfg={"backbone": 1.0, "backbone.network.encoder": 0.1})
