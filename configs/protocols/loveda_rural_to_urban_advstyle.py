_base_ = "loveda_rural_to_urban_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
