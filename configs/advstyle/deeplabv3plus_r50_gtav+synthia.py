_base_ = "../baseline/deeplabv3plus_r50_gtav+synthia.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
