"""The worker of two ranks in separate directories, which simulate unshared file systems."""

import os
import shutil
from pathlib import Path

import pytest

from mmseg_advstyle import apis
from mmseg_advstyle.core.distributed import is_shared_directory
from mmseg_advstyle.errors import InputError


def train_and_test(rank, config, root):
    assert is_shared_directory(root)
    (root / str(rank)).mkdir()
    os.chdir(root / str(rank))
    arguments = dict(work_dir="w", launcher="pytorch", targets=["night"])
    apis.train(config, options={"train_cfg.max_iters": 1}, **arguments)
    assert not is_shared_directory(Path("w"))
    with pytest.raises(InputError, match=r"iter_1\.pth is missing or different on the ranks \[1\]"):
        apis.train(config, resume=True, options={"train_cfg.max_iters": 2}, **arguments)
    if rank:
        shutil.copy(root / "0/w/iter_1.pth", "w")
    apis.train(config, resume=True, options={"train_cfg.max_iters": 2}, **arguments)
    apis.test(config, "w/iter_1.pth", out="masks", **arguments)
