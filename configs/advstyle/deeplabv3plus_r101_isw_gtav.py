_base_ = "../baseline/deeplabv3plus_r101_isw_gtav.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
