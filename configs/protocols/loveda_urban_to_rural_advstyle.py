_base_ = "loveda_urban_to_rural_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
