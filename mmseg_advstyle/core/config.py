"""Reading configs, and building objects from them."""

import copy
import inspect
import tempfile
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.runner import Runner

from ..errors import InputError
from .config_paths import find_config
from .custom_imports import import_custom_modules
from .filesystem import DISK_FULL_ERRNOS
from .renames import migrate_config
from .validation import check_spelling

type ConfigLike = str | Path | Config


def load_config(config: ConfigLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read or copy a config, migrate renamed types and keys, and import its ``custom_imports``.

    Args:
        config: A file, the name of a shipped config, or a config to copy.
        options: Values by key path, applied as ``--cfg-options`` applies them.

    Raises:
        InputError: The config is missing, invalid or without a ``model``, or ``options`` does not
            match its structure.
    """
    cfg = copy.deepcopy(config) if isinstance(config, Config) else _read_config(config)
    _migrate_sections(cfg)  # before merging, so that a current key in `options` takes precedence
    for key_path, value in (options or {}).items():
        _check_option_spelling(cfg, key_path, value)
    try:
        cfg.merge_from_dict(copy.deepcopy(dict(options or {})))  # merging pops `_delete_`
    except (KeyError, TypeError) as error:
        raise InputError(f"--cfg-options does not match the config: {error}") from error
    _migrate_sections(cfg)
    if "model" not in cfg:
        raise InputError(f"{cfg.filename} has no `model`. Give a complete config, not a base file.")
    import_custom_modules(cfg)
    return cfg


def _check_option_spelling(cfg: Config, key_path: str, value: object) -> None:
    """Reject the misspelled options that no constructor would: top-level keys, and ``None``."""
    *parents, key = key_path.split(".")
    top_level_keys = [*cfg, *inspect.signature(Runner).parameters, "tta_model", "tta_pipeline"]
    check_spelling([*parents, key][0], top_level_keys)
    section: Any = cfg
    for parent in parents:
        section = section.get(parent) if isinstance(section, (Config, dict)) else None
    if value is None and isinstance(section, dict):
        check_spelling(key, list(map(str, section)), key_path.removesuffix(key))


def _migrate_sections(cfg: Config) -> None:
    for section, settings in cfg.items():
        migrate_config(settings, section)


def _read_config(name: str | Path) -> Config:
    try:
        path = find_config(name)
    except FileNotFoundError as error:
        raise InputError(str(error)) from None
    try:
        return Config.fromfile(str(path), import_custom_modules=False)
    except Exception as error:  # reading a config executes it
        if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
            raise InputError(
                f"Cannot copy {name} to the temporary directory {tempfile.gettempdir()}: "
                f"{error.strerror}. Free disk space, or set TMPDIR."
            ) from error
        raise InputError(f"Cannot read {name} as a config: {error!r}") from error


def iter_nested_dicts(value: object) -> Iterator[dict[str, Any]]:
    """Yield each dict in a tree of dicts, lists and tuples, parents first."""
    if isinstance(value, dict):
        yield value
    if isinstance(value, (dict, list, tuple)):
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from iter_nested_dicts(item)


def get_default_scope(cfg: Config) -> str:
    """Return the registry scope in which the type names of ``cfg`` are resolved."""
    return cfg.get("default_scope") or "mmseg"


@contextmanager
def use_default_scope(cfg: Config) -> Iterator[None]:
    """Resolve type names in the scope of ``cfg``, and apply :func:`convert_build_errors`."""
    with DefaultScope.overwrite_default_scope(get_default_scope(cfg)), convert_build_errors():
        yield


@contextmanager
def convert_build_errors() -> Iterator[None]:
    """Convert a ``TypeError`` or ``KeyError`` from building a config's object to an ``InputError``.

    A runner builds its loops, loaders and optimizers lazily, so the block may span a whole run.
    Exceptions from outside MMEngine's build functions propagate unchanged.
    """
    try:
        yield
    except (TypeError, KeyError) as error:
        if not any(_is_build_frame(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise
        reason = " ".join(map(str, error.args))
        raise InputError(
            f"The config or --cfg-options has an invalid setting ({type(error).__name__}): {reason}"
        ) from error


def _is_build_frame(frame: FrameType) -> bool:
    is_mmengine = frame.f_globals.get("__name__", "").startswith("mmengine.")
    return is_mmengine and frame.f_code.co_name.startswith(("build_", "from_cfg"))
