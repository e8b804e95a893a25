_base_ = [
    "../_base_/models/hf_mask2former_swin_t.py",
    "../_base_/datasets/gtav_512.py",
    "../_base_/schedules/adamw_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(
    augmenter=dict(type="AdvStyle", gamma=3.0),
    test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(341, 341)),
)
optim_wrapper = dict(
    optimizer=dict(lr=1e-4, weight_decay=0.05),
    paramwise_cfg={"backbone": 1.0, "backbone.network.model.pixel_level_module.encoder": 0.1},
    clip_grad=dict(max_norm=0.01),
)
