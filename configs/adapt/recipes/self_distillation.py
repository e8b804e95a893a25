# Trains on the model's own confident predictions, made on frames in the source's colors, at two
# scales, with batch-norm statistics halfway to theirs, and corrected by their class prototypes.
# It needs no second model. Tuned on the idda_* sets, on bdd100k and on the demo.
adaptation = dict(
    teacher="self",
    batch_norm_weight=0.5,
    labels=dict(scales=(0.75, 1.0), keep_ratio=0.66, source_style=True, prototype_weight=6),
    methods=[dict(type="Distillation", frame_prob=0.5, mix_prob=0.5, jitter=0.2)],
    rare_class_prob=1.0,
    length=0.5,
)
