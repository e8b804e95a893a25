_base_ = "baseline.py"
model = dict(
    augmenter=dict(type="ReferenceStyle", reference_directory="data/style_references"),
    regularizers=[dict(type="PyramidConsistency")],
)
