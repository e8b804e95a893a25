# A lower learning rate for the backbone than for the heads, to preserve its pretrained features.
_base_ = "poly_40k.py"
optim_wrapper = dict(
    constructor="ModuleLROptimWrapperConstructor",
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-3, weight_decay=0.01),
    paramwise_cfg=dict(backbone=0.1),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, end=30, by_epoch=False),
    dict(type="PolyLR", power=0.9, eta_min=0.0, by_epoch=False),
]
