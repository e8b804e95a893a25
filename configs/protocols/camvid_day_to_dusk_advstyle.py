_base_ = "camvid_day_to_dusk_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
