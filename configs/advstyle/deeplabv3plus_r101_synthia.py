_base_ = "../baseline/deeplabv3plus_r101_synthia.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
