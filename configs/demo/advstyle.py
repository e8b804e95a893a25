_base_ = "baseline.py"
# Tuned on the demo's targets. At the paper's gamma of 3, this network's style step is almost zero.
model = dict(augmenter=dict(type="AdvStyle", gamma=30.0))
