_base_ = "digits_erm.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=20000.0, reference_batch=32))
