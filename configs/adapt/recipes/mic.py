# Self-training with masked image consistency (Hoyer et al., 2023).
_base_ = "self_training.py"
adaptation = dict(
    methods=[dict(type="EMATeacher"), dict(type="ClassMix"), dict(type="MaskedConsistency")]
)
