# JiGen with the normalization, crop and optimizer of its authors' code.
_base_ = "digits_erm_sgd.py"
model = dict(
    regularizers=[dict(type="JiGen", in_channels=1024, weight=0.7, classify_shuffled=False)]
)
