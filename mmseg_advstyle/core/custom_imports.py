"""Importing the modules that a config names in ``custom_imports``."""

import importlib
import logging
import os
import sys
from pathlib import Path

from mmengine.config import Config
from mmengine.logging import print_log

from ..errors import DependencyError, InputError

# The config key for the directories in which modules were found. A saved config keeps it.
_SEARCH_PATH_KEY = "custom_imports_path"


def _list_search_directories(cfg: Config) -> list[Path]:
    """List the directories of the config, of its bases, and those that it records."""
    # `cfg.text` joins the config files, bases first, each below a line with its absolute path.
    lines = reversed((cfg.text or "").splitlines())
    files = [line for line in lines if os.path.isabs(line) and os.path.isfile(line)]
    return [*(Path(file).parent for file in files), *map(Path, cfg.get(_SEARCH_PATH_KEY, ()))]


def import_custom_modules(cfg: Config) -> None:
    """Import ``cfg.custom_imports``, also from the directories of the config and of its bases.

    Raises:
        InputError: An import failed, and ``allow_failed_imports`` is not set.
    """
    settings = cfg.get("custom_imports") or {}
    names = settings.get("imports") or []
    directories = _list_search_directories(cfg)
    for name in [names] if isinstance(names, str) else names:
        paths = (directory / name.replace(".", os.sep) for directory in directories)
        for directory, path in zip(directories, paths):
            is_module = path.with_suffix(".py").is_file() or (path / "__init__.py").is_file()
            if is_module and name.partition(".")[0] != __name__.partition(".")[0]:
                _add_search_directory(cfg, str(directory))
                break
        try:
            importlib.import_module(name)
        except DependencyError:
            raise
        except Exception as error:  # importing runs the module
            message = f"{cfg.filename}: cannot import {name!r} of custom_imports: {error!r}."
            if not (settings.get("allow_failed_imports") and isinstance(error, ImportError)):
                raise InputError(
                    f"{message} A module must be installed, or be in the config's directory."
                ) from error
            print_log(message, "current", logging.WARNING)


def _add_search_directory(cfg: Config, directory: str) -> None:
    cfg[_SEARCH_PATH_KEY] = list(dict.fromkeys([*cfg.get(_SEARCH_PATH_KEY, ()), directory]))
    if directory not in sys.path:
        sys.path.insert(0, directory)  # permanently, for loader workers and deferred imports
    importlib.invalidate_caches()
