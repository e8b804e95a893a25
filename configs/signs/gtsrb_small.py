"""GTSRB in the light setting: about twenty minutes on one core."""

_base_ = "own_data.py"

data = dict(type="GTSRB", data_root="data/gtsrb")
split = dict(validation=0.12, stream=0.06)
model = dict(trim=0.08)  # GTSRB's margin
gate = dict(accuracy=0.015)  # a reduced GTSRB validates on 158 tracks: allow two to fail
experiment = dict(
    one_shot=dict(
        seen=[*range(1, 6), *range(7, 16), 17, 18, 25, 26, 31, 33, 35, 38],
        model=dict(paired=dict(rotation=180, flip=0.5), class_weight=0),
    ),
    note="The rust is generated. Its strength was set so that F1 before adapting is about 0.70 "
    "on the validation tracks.",
)
