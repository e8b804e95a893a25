_base_ = "pacs_erm.py"
model = dict(neck=None, head=dict(type="RSCHead"))
