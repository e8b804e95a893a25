"""The registered types and config keys that earlier releases stored under other names."""

from collections.abc import Mapping, MutableMapping

from .settings import Settings, get_type_name

RENAMED_TYPES = {
    "ClassCheckHook": "DataCheckHook",
    "LateStepLR": "RelativeStepLR",
    "LeanEvaluationHook": "PredictorEvaluationHook",
    "PartwiseOptimWrapperConstructor": "ModuleLROptimWrapperConstructor",
    "PredictionDrawingHook": "PredictionVisualizationHook",
    "SafeCheckpointHook": "AtomicCheckpointHook",
    "SourceEpochTrainLoop": "ResumableEpochTrainLoop",
    "SourceTrainLoop": "ResumableTrainLoop",
    "WeightsFitHook": "StateDictCheckHook",
}

RENAMED_KEYS: dict[str, dict[str, str]] = {
    "ADA": {"images": "image_count"},
    "BatchPreprocessor": {
        "flip": "flip_prob",
        "grey": "grayscale_prob",
        "jitter": "jitter_strength",
    },
    "ISWHook": {"images": "image_count"},
    "JiGen": {"grey": "grayscale_prob", "orders": "permutation_count", "whole": "unshuffled_prob"},
    "L2D": {"generator_rate": "generator_lr"},
    "MADA": {"inner_rate": "inner_lr"},
    "MEADA": {"images": "image_count"},
    "RSCHead": {
        "batch_share": "batch_ratio",
        "channels": "channel_drop_ratio",
        "period": "increment_epochs",
        "positions": "spatial_drop_ratio",
        "rise": "batch_ratio_increment",
    },
    "StyleBasisHook": {"until": "stop_ratio"},
    "StyleVisualizationHook": {"images": "image_count"},
    "DINOv2": {"adapted": "target_modules"},
    "RelativeStepLR": {"at": "milestone_ratio"},
    "SourceSampler": {"class_uniform": "class_uniform_ratio", "tile": "tile_size"},
    **{
        owner: {"limit": "max_samples"}
        for owner in (
            *("DigitsMNIST", "DigitsMNISTM", "DigitsSVHN", "DigitsSYN", "DigitsUSPS"),
            *("PACS", "ClassFolder", "shared"),
        )
    },
    "VPE": {"latent": "latent_dim", "stretch": "normalize_range"},
    **{
        owner: {
            "layers": "defect_layer_count",
            "matte_steps": "mask_train_iters",
            "offers": "candidate_count",
        }
        for owner in ("NeuralStylizer", "TextureStylizer")
    },
    "default_hooks": {"lean_evaluation": "predictor"},
    **{
        section: {"anneal": "use_cosine_schedule", "balance": "class_balance_power"}
        for section in ("train", "retrain")
    },
}
"""Old and new keys, by their owner: its current type, or the name of a section without a type."""

_TYPE_KEYS = ("type", "constructor")


def _rename_type(value: object) -> object:
    if not isinstance(value, str):
        return value
    scope, separator, name = value.rpartition(".")
    return scope + separator + RENAMED_TYPES.get(name, name)


def _get_renamed_keys(type_name: object, section: str) -> dict[str, str]:
    return RENAMED_KEYS.get(get_type_name(_rename_type(type_name)) if type_name else section, {})


def migrate_config(node: object, section: str = "") -> None:
    """Rename the types and keys of a nested config, in place.

    An old key overrides its new one, since a user's config sets it on top of a shipped base. Like
    any override, a dictionary without a ``type`` is merged into the one that it overrides.
    """
    if isinstance(node, MutableMapping):
        for key in node.keys() & _TYPE_KEYS:
            node[key] = _rename_type(node[key])
        for old_key, new_key in _get_renamed_keys(node.get("type"), section).items():
            if old_key in node:
                value, base = node.pop(old_key), node.get(new_key)
                if isinstance(value, Mapping) and isinstance(base, Mapping) and "type" not in value:
                    value = {**base, **value}
                node[new_key] = value
        for key, child in node.items():
            migrate_config(child, str(key))
    elif isinstance(node, (list, tuple)):
        for child in node:
            migrate_config(child, section)


def migrate_settings(settings: Settings) -> Settings:
    """Rename the types and keys of a flattened config, whose keys are dotted paths."""
    migrated = {}
    for path, value in settings.items():
        parts = path.split(".")
        renamed, section = parts[:1], parts[0]
        for index, part in enumerate(parts[1:], 1):
            type_name = settings.get(".".join([*parts[:index], "type"]))
            renamed.append(_get_renamed_keys(type_name, section).get(part, part))
            section = section if part.isdigit() else renamed[-1]
        migrated[".".join(renamed)] = _rename_type(value) if parts[-1] in _TYPE_KEYS else value
    return migrated
