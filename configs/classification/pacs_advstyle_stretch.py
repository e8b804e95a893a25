# AdvStyle, clamped to [0, 1] while still normalized. See docs/classification.md.
_base_ = "pacs_erm.py"
model = dict(
    augmenter=dict(
        type="AugmenterChain",
        augmenters=[
            dict(type="AdvStyle", gamma=3.0, reference_batch=128),
            dict(type="ContrastStretch"),
        ],
    )
)
