"""The version lookup and the argument checks that precede the import of ``mmseg_advstyle``."""

import argparse
import os
import runpy
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# The destinations of the arguments that name paths, in any command. A command declares further
# inputs with `parser.set_defaults(input_arguments=["source"])`.
_CONFIG_ARGUMENTS = ("config", "configs")
_INPUT_ARGUMENTS = (
    *("checkpoint", "input", "frames", "data_root", "target_roots", "label_map"),
    *("runs", "loop", "prototype", "gtav"),
)
_OUTPUT_DIRECTORY_ARGUMENTS = ("work_dir", "show_dir")
_OUTPUT_ARGUMENTS = ("out", *_OUTPUT_DIRECTORY_ARGUMENTS)


def _run_package_file(relative_path: str) -> dict[str, Any]:
    """Return the globals of a standalone file of ``mmseg_advstyle``, without the package import."""
    spec = find_spec("mmseg_advstyle")
    assert spec is not None and spec.origin is not None  # one distribution has both packages
    return runpy.run_path(str(Path(spec.origin).parent / relative_path))


def read_version() -> str:
    """Return the version of ``mmseg_advstyle``."""
    return _run_package_file("version.py")["__version__"]


def check_arguments(args: argparse.Namespace) -> None:
    """Check what needs no library: the paths, and the syntax of ``--cfg-options``.

    A command adds checks of its own with ``parser.set_defaults(check_flags=function)``.

    Raises:
        OSError: A local input does not exist, or an output cannot be created.
        ValueError: An option is not ``KEY=VALUE``, or the command rejects a flag.
    """
    for option in getattr(args, "cfg_options", ()):
        if "=" not in option:
            raise ValueError(f"--cfg-options takes KEY=VALUE without spaces, got {option!r}.")
    for _, path in _iter_local_paths(args, _CONFIG_ARGUMENTS):
        _run_package_file("core/config_paths.py")["find_config"](path)
    input_arguments = (*_INPUT_ARGUMENTS, *getattr(args, "input_arguments", ()))
    for name, path in _iter_local_paths(args, input_arguments):
        if not os.path.exists(os.path.expanduser(path)):
            kind = "checkpoint" if name == "checkpoint" else "file or directory"
            raise FileNotFoundError(f"There is no {kind} at {path}. Check the path.")
        if name == "checkpoint" and os.path.isdir(os.path.expanduser(path)):
            raise IsADirectoryError(f"{path} is a directory. Give the path of a model file in it.")
    for name, path in _iter_local_paths(args, _OUTPUT_ARGUMENTS):
        _check_output_path(Path(path), is_directory=name in _OUTPUT_DIRECTORY_ARGUMENTS)
    if check_flags := getattr(args, "check_flags", None):
        check_flags(args)


def _iter_local_paths(args: argparse.Namespace, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each argument's name with each of its paths, except URLs and ``-`` (standard input)."""
    for name in names:
        value = getattr(args, name, None) or []
        for path in map(str, value if isinstance(value, (list, tuple)) else [value]):
            if "://" not in path and path != "-":
                yield name, path


def _check_output_path(path: Path, *, is_directory: bool) -> None:
    directory = path if is_directory or os.path.isdir(path) else path.parent
    ancestor = next(item for item in (directory, *directory.parents) if os.path.lexists(item))
    if not os.path.isdir(ancestor):
        raise NotADirectoryError(
            f"Cannot write {path}: {ancestor} is not a directory. Choose another path."
        )
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write {path}: {ancestor} is read-only. Choose another path.")
