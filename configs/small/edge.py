# The recipe of best.py on the edge network, with no further tuning.
_base_ = ["../_base_/models/mobilenetv4_edge.py", "../_base_/small_best_recipe.py"]
model = dict(augmenter=dict(type="RandStyle"), share=0.5)
