"""The config that a checkpoint or an export stores, read as untrusted data.

A registry imports any type name that it does not know, and some registered classes evaluate their
arguments, unpickle files or download. Only types of the modules listed here are therefore built.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, MODELS, TRANSFORMS, Registry

from ..core.config import get_default_scope, iter_nested_dicts
from ..core.config_text import format_config, parse_literal_config
from ..core.renames import migrate_config
from ..errors import InputError
from .protocols import get_dataset_config, get_evaluation_pipeline
from .task import get_task

CONFIG_KEY = "cfg"
"""The metadata key of the config's text. MMEngine's runner writes it into each checkpoint."""

_SCOPES = ("mmseg", "mmpretrain")
# Modules with their submodules, by parent package. Add one only if its registered classes import,
# execute, unpickle and download nothing that their arguments name.
_TRUSTED_MODULES = {
    "mmseg_advstyle": "data transforms models.norms",
    "mmseg_advstyle.models.backbones": (
        "resnet mobilenet_v2 dinov2 timm_backbone huggingface external"
    ),
    "mmseg_advstyle.segmentation": "segmentor heads datasets preprocessor",
    "mmseg_advstyle.classification": "classifier preprocessor digits_net methods datasets",
    "torch": "nn",
    "mmengine": "model dataset.dataset_wrapper utils.dl_utils",
    "mmcv": "cnn.bricks transforms",
    "mmseg.models": "backbones necks decode_heads segmentors data_preprocessor",
    "mmseg.datasets": "transforms",
    "mmpretrain.models": "backbones necks heads classifiers.image classifiers.timm",
    "mmpretrain.models.utils": "data_preprocessor norm",
    "mmpretrain.datasets.transforms": "processing formatting",
}
_TRUSTED_PREFIXES = tuple(
    f"{parent}.{name}." for parent, names in _TRUSTED_MODULES.items() for name in names.split()
)
_UNTRUSTED_TYPES = ("ExternalNetwork", "VPD", "Albu", "Albumentations")  # exceptions in those
# The arguments that a constructor looks up in a registry or on a hub, and their harmless values.
_TYPE_KEYS = (
    *("type", "segmentor", "classifier", "backbone"),
    *("norm_layer", "conv_type", "resize_type", "padding_mode"),
)
_PADDING_MODES = ("zeros", "circular", "constant", "edge", "reflect", "symmetric")
# Prediction needs none of these, and most can name a file to load.
_TRAINING_KEY = re.compile(
    r"augmenter|regularizers|share|compiled|train_cfg|batch_augments|sampler|loss(_\w+)?"
    r"|init_cfg|pretrained(_cfg\w*)?|checkpoint_path|cache_dir"
)
_URL = re.compile(r"[\x00- \w+.-]{2,}:")  # also timm's `hf-hub:` and `local-dir:`


def format_prediction_config(cfg: Config) -> str:
    """Return the text of the settings that prediction needs, without any path of ``cfg``."""
    return format_config(_select_prediction_settings(cfg))


def read_stored_config(text: object, source: str | Path) -> Config:
    """Return the prediction settings and the datasets in ``text``, without executing it.

    A dataset is omitted unless all its types are trusted.

    Raises:
        InputError: ``text`` is not a literal config, or the model or the test pipeline has an
            untrusted type or a URL.
    """
    try:
        sections = parse_literal_config(text) if isinstance(text, str) else {}
        if not isinstance(sections.get("model"), dict):
            raise InputError("it stores no config")
        migrate_config(sections)
        stored = Config({key: sections[key] for key in sections if not key.startswith("_")})
        scope = _check_scope(get_default_scope(stored))
        get_task(stored)  # registers its types
        settings = _select_prediction_settings(stored)
        for key, value in settings.items():
            _check_types(value, TRANSFORMS if key == "test_pipeline" else MODELS, scope)
        for split in ("train", "val", "test"):
            with suppress(InputError):
                if dataset := _remove_training_keys(get_dataset_config(stored, split)):
                    _check_types(dataset, DATASETS, scope)
                    settings[f"{split}_dataloader"] = dict(dataset=dataset)
    except (InputError, AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"Cannot load {source} alone: {str(error).rstrip('.')}. Give the config that it was "
            "trained with before it; training saves that config in the work directory."
        ) from error
    return Config(settings, cfg_text="\n", filename=str(source))


def _select_prediction_settings(cfg: Config) -> dict[str, Any]:
    # Test-time augmentation nests the model, and MMEngine passes it the top-level preprocessor.
    model = dict(cfg.model.get("module", cfg.model))
    if cfg.get("data_preprocessor"):
        model.setdefault("data_preprocessor", cfg.data_preprocessor)
    settings = dict(default_scope=get_default_scope(cfg), model=_remove_training_keys(model))
    for node in iter_nested_dicts(settings):
        if str(node.get("type")).endswith("TIMMBackbone"):
            node["pretrained"] = False  # MMSegmentation's default is to download
    with suppress(InputError):  # the commands that need a pipeline report its absence
        settings["test_pipeline"] = _remove_training_keys(get_evaluation_pipeline(cfg))
    return settings


def _remove_training_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: _remove_training_keys(item)
            for key, item in value.items()
            if not _TRAINING_KEY.fullmatch(str(key))
        }
    return type(value)(map(_remove_training_keys, value)) if type(value) in (list, tuple) else value


def _check_scope(scope: object) -> str:
    if scope not in _SCOPES:
        raise InputError(f"its config has the scope {scope!r}")
    return str(scope)


def _check_types(value: object, registry: Registry, scope: str) -> None:
    if isinstance(value, str) and _URL.match(value):
        raise InputError(f"its config names the remote resource {value!r}")
    if isinstance(value, (list, tuple)):
        for item in value:
            _check_types(item, registry, scope)
    if isinstance(value, Mapping):
        scope = _check_scope(value.get("_scope_", scope))
        for key, item in value.items():
            if key in _TYPE_KEYS and isinstance(item, str) and item not in _PADDING_MODES:
                _check_type_name(item, registry, scope)
            _check_types(item, TRANSFORMS if key == "pipeline" else registry, scope)


def _check_type_name(name: str, root: Registry, default_scope: str) -> None:
    scope, _, key = name.rpartition(".")
    if scope in ("", *_SCOPES) and key not in _UNTRUSTED_TYPES:
        with root.switch_scope_and_registry(scope or default_scope) as registry:
            registry.import_from_location()
            # Unlike `Registry.get`, this imports no module called `name`.
            registered = registry.module_dict.get(key) or root.module_dict.get(key)
        if f"{getattr(registered, '__module__', '')}.".startswith(_TRUSTED_PREFIXES):
            return
    raise InputError(f"its config has the type {name!r}, which only a config file can name")
