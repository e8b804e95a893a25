_base_ = "digits_erm.py"
model = dict(type="ADA", rounds=6, steps=15, gamma=1.0, image_count=10000)
default_hooks = dict(pool=dict(type="PoolHook"))
