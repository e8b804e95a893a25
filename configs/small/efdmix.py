_base_ = "baseline.py"
model = dict(regularizers=[dict(type="EFDMix")])
