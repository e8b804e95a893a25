_base_ = "../baseline/deeplabv3plus_r50_gtav.py"
model = dict(augmenter=dict(type="MixStyle", alpha=0.1))
