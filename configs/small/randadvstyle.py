_base_ = "baseline.py"
model = dict(augmenter=dict(type="RandAdvStyle"))
