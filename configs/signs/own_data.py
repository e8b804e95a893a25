"""The light setting, for a directory of custom signs. The other sign configs inherit from it."""

custom_imports = dict(imports=["mmseg_advstyle.signs"], allow_failed_imports=False)
seed = 0

data = dict(type="SignFolder", data_root="data/signs", prototypes=None)
split = dict(validation=0.15, stream=0.0)  # ratios of each class's tracks

model = dict(
    type="VPE",
    size=40,
    trim=0.0,
    latent_dim=64,
    channels=(32, 64, 128),
    kernels=(4, 3, 3),
    transformers=((16, 32, 32), None),
    extra_convs=(0, 1, 1),
    decoder_channels=(32, 16, 16),
    decoder_padding="zeros",
    paired=None,
    jitter=dict(rotation=12, scale=0.15, stretch=0.12, shift=0.07),
    prototype_rate=0.02,
    class_weight=300,
)
train = dict(
    iterations=1500,
    batch_size=96,
    class_balance_power=0.5,
    optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05),
)

monitor = dict(false_alarm_rate=0.05, confidence_ratio=0.0, centroids=True, anchor_count=256)
buffer = dict(capacity=512, similarity=0.98)
# Adapt once the buffer contains `styles` images, and `flag_rate` of the last `window` are flagged.
trigger = dict(styles=100, flag_rate=0.2, window=500)

stylizer = dict(type="NeuralStylizer")
# `copies` stylized images for each training image; `memory` of them are replayed in later rounds.
augment = dict(copies=8, prototype_share=0.02, memory=16000)
retrain = dict(
    train,
    iterations=1200,
    optimizer=dict(type="AdamW", lr=3e-3, weight_decay=0.1),
    clean_share=0.3,
    consistency=100,
)
# The largest drop of each clean validation metric at which a new model is accepted.
gate = dict(accuracy=0.01, f1=0.03)

experiment = dict(
    # The first is the report's "degraded". With --sequence, each of the others gets a round too.
    degradations=dict(
        rust=dict(type="SignRust", severity=1.0, symbol_cover=0.22),
        graffiti=dict(type="SignGraffiti", severity=0.4),
        fading=dict(type="SignFading", severity=0.8),
    ),
    stream_copies=2,
    baselines=dict(
        clean_fine_tuning=None,
        generic_augmentation=dict(type="GenericAugmenter"),
    ),
)
