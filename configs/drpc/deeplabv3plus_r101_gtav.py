_base_ = "../baseline/deeplabv3plus_r101_gtav.py"
model = dict(
    augmenter=dict(type="ReferenceStyle", reference_directory="data/style_references"),
    regularizers=[dict(type="PyramidConsistency")],
)
