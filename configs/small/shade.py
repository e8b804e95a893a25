# A tenth of SHADE's loss weights, tuned on the idda_* sets. The full ones dominate a short run.
_base_ = "baseline.py"
model = dict(
    regularizers=[
        dict(type="StyleHallucination"),
        dict(type="StyleConsistency", weight=1.0),
        dict(type="Retrospection", weight=0.1),
    ]
)
default_hooks = dict(style_basis=dict(type="StyleBasisHook"))
