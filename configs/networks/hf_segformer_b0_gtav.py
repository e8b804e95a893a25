_base_ = [
    "../_base_/models/hf_segformer_b0.py",
    "../_base_/datasets/gtav_512.py",
    "../_base_/schedules/adamw_40k.py",
    "../_base_/default_runtime.py",
]
model = dict(
    augmenter=dict(type="AdvStyle", gamma=3.0),
    test_cfg=dict(mode="slide", crop_size=(512, 512), stride=(341, 341)),
)
optim_wrapper = dict(
    optimizer=dict(lr=6e-4), paramwise_cfg={"backbone": 0.1, "backbone.network.decode_head": 1.0}
)
