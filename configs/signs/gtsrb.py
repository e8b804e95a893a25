"""GTSRB with the published VPE and its optimizer. It needs a GPU."""

_base_ = "gtsrb_small.py"

split = dict(validation=0.08, stream=0.04)
model = dict(type="VPE", _delete_=True)
train = dict(
    _delete_=True,
    iterations=60000,  # about 220 epochs
    batch_size=128,
    use_cosine_schedule=False,
    optimizer=dict(type="Adam", lr=1e-4),
)
stylizer = dict(steps=2000, batch_size=32, mask_train_iters=2000)
augment = dict(copies=1, memory=30000)
retrain = dict(train, iterations=10000, use_cosine_schedule=True, clean_share=0.5, consistency=100)
gate = dict(accuracy=0.01)
experiment = dict(stream_copies=1, note="The rust is generated.")
