# Tuned on MNIST-M, so its score there is optimistic.
_base_ = "digits_erm.py"
model = dict(
    augmenter=dict(type="RandAdvStyle", start=1.0, step=1.0),
    regularizers=[dict(type="StyleConsistency", weight=10.0, layer="head.fc")],
)
custom_hooks = [dict(type="mmengine.EMAHook", momentum=0.002)]
