# DAFormer's self-training: an EMA teacher and ClassMix.
adaptation = dict(
    methods=[dict(type="EMATeacher"), dict(type="ClassMix")], length=0.5, lr_scale=0.5
)
