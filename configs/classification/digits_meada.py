_base_ = "digits_erm.py"
model = dict(type="MEADA", rounds=3, steps=15, gamma=1.0, eta=10.0)
default_hooks = dict(pool=dict(type="PoolHook"))
