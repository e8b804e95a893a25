# The best ResNet-18 recipe at the training cost of advstyle.py. Tuned on the idda_* sets.
_base_ = ["../_base_/models/deeplabv3plus_r18_light.py", "../_base_/small_best_recipe.py"]
model = dict(augmenter=dict(type="RandStyle"), share=0.5)
