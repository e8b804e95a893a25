"""The stored files of format version 1, whose tiny configs also serve for new runs."""

import shutil

from support import ROOT

V1_DIRECTORY = ROOT / "tests/fixtures/format_v1"


def copy_v1_files():
    """Copy the files into the current directory, to which their paths are relative."""
    shutil.copytree(V1_DIRECTORY, ".", dirs_exist_ok=True)


def get_config_path(run):
    return f"{run}/tiny_{run}.py"
