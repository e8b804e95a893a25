_base_ = "digits_erm.py"
model = dict(regularizers=[dict(type="CCSA")])
