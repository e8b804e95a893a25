_base_ = "gtav+synthia+urbansyn_baseline.py"
model = dict(augmenter=dict(type="AdvStyle", gamma=3.0))
