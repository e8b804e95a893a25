# Partial-batch augmentation, which is not in the paper: half of each batch is augmented in place.
_base_ = "deeplabv3plus_r50_gtav.py"
model = dict(share=0.5)
