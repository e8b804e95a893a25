_base_ = "digits_erm.py"
model = dict(type="MADA", rounds=3, steps=25, gamma=1.0, beta=2000.0)
default_hooks = dict(pool=dict(type="PoolHook"))
