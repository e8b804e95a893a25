_base_ = "pacs_erm.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0, reference_batch=128))
