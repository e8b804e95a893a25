# A fixed contrast stretch, with no adversarial step. See docs/classification.md.
_base_ = "pacs_erm.py"
model = dict(augmenter=dict(type="ContrastStretch"))
