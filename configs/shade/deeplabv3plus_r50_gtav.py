_base_ = "../baseline/deeplabv3plus_r50_gtav.py"
model = dict(
    regularizers=[
        dict(type="StyleHallucination"),
        dict(type="StyleConsistency", weight=10.0),
        dict(type="Retrospection", weight=1.0),
    ]
)
default_hooks = dict(style_basis=dict(type="StyleBasisHook"))
auto_scale_lr = dict(base_batch_size=8)
