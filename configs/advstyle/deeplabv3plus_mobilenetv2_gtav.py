_base_ = "../baseline/deeplabv3plus_mobilenetv2_gtav.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
