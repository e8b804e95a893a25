"""Locating config files.

The command line runs this file before it imports the package, so it must import only the
standard library.
"""

from pathlib import Path

_MAX_LISTED_CONFIGS = 8


def get_config_directory() -> Path:
    """Return the directory of the shipped configs, in the installed package or in a checkout."""
    package_directory = Path(__file__).parents[1]
    installed_directory = package_directory / ".mim" / "configs"
    return (
        installed_directory
        if installed_directory.is_dir()
        else package_directory.parent / "configs"
    )


def config_path(name: str) -> str:
    """Return the path of a shipped config, such as ``small/advstyle.py``, for use in ``_base_``."""
    return str(get_config_directory() / name)


def find_config(name: str | Path) -> Path:
    """Return the file at ``name``, or else the shipped config of that name.

    Raises:
        FileNotFoundError: Neither exists. The message lists the configs in the same directory.
    """
    path = Path(name).expanduser()
    candidates = (path, get_config_directory() / path.as_posix().removeprefix("configs/"))
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    names = sorted({file.name for item in candidates for file in item.parent.glob("*.py")})
    listing = ", ".join(names[:_MAX_LISTED_CONFIGS]) + ", ..." * (len(names) > _MAX_LISTED_CONFIGS)
    remedy = f"{path.parent}/ contains {listing}" if names else "Check the path"
    raise FileNotFoundError(f"There is no config {path}. {remedy}.")
