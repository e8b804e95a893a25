"""Configs as flat mappings from the key paths of ``--cfg-options`` to JSON values."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from mmengine.config import Config

Settings = dict[str, Any]
Differences = dict[str, tuple[object, object]]
"""The earlier and the later value of each key path that changed."""


def to_json_compatible(value: object) -> Any:
    """Return ``value`` as JSON would restore it. Other objects become strings."""
    return json.loads(json.dumps(value, default=str))


def flatten_settings(sections: Mapping[str, object]) -> Settings:
    """Return the key path and value of each leaf in the nonempty ``sections``."""
    return dict(
        leaf
        for name, section in to_json_compatible(sections).items()
        if section not in (None, "", [])
        for leaf in _iter_leaves(section, name)
    )


def collect_model_settings(cfg: Config) -> Settings:
    """Return the settings of the model in ``cfg``, without a test-time augmentation wrapper."""
    model = cfg.get("model")
    if not isinstance(model, dict):
        return {}
    # MMEngine passes the top-level preprocessor to a model that has none.
    default = {"data_preprocessor": cfg.data_preprocessor} if cfg.get("data_preprocessor") else {}
    return flatten_settings({"model": {**default, **model.get("module", model)}})


def _iter_leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves(item, f"{path}.{key}")
    else:
        yield path, value


def match_key(key: str, patterns: Iterable[str]) -> bool:
    """Return whether the key path ``key`` is at or below one of the glob ``patterns``."""
    return any(fnmatchcase(f"{key}.", f"{pattern}.*") for pattern in patterns)


def get_type_name(value: object) -> str:
    """Return the class name in a config's ``type``, without its scope or module."""
    return re.sub(r".*\.|'>$", "", str(value))


def merge_batch_norm_types(settings: Settings) -> Settings:
    """Replace ``SyncBN`` by ``BN``, as one process and CPU ranks do when they build a model."""
    return {key: "BN" if value == "SyncBN" else value for key, value in settings.items()}


def diff_settings(earlier: Settings, later: Settings) -> Differences:
    """Return the key paths whose values differ. A missing key equals ``None``."""
    return {
        key: (earlier.get(key), later.get(key))
        for key in earlier | later
        if earlier.get(key) != later.get(key)
    }


def format_differences(differences: Differences) -> str:
    """Return one indented line for each difference."""
    return "\n".join(f"  {key}: was {old}, is {new}" for key, (old, new) in differences.items())
