_base_ = "digits_meada.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=20000.0, reference_batch=32))
