# Partial-batch augmentation, which is not in the paper: half of each batch is augmented in place.
_base_ = "advstyle.py"
model = dict(share=0.5)
