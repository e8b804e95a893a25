_base_ = "deeplabv3plus_r50_gtav.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
