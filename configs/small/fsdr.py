# FSDR with spectrum analysis only, without spectrum learning.
_base_ = "baseline.py"
model = dict(
    augmenter=dict(
        type="SpectrumMatching", reference_directory="data/style_references", image_size=128
    )
)
