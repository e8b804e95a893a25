"""Preparing the config and the process group of a training or test run."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from mmengine.config import Config
from mmengine.dist import init_dist
from mmengine.logging import print_log

from ..core.checkpoint import SAFE_SCHEME
from ..core.config import ConfigLike, iter_nested_dicts
from ..core.run_record import get_run_name
from ..engine.protocols import select_targets
from ..errors import InputError
from .config import load_config

# A runner requires all settings of a loop, or none.
_LOOP_KEYS = dict(
    train=("train_dataloader", "optim_wrapper", "train_cfg"),
    val=("val_dataloader", "val_evaluator", "val_cfg"),
    test=("test_dataloader", "test_evaluator", "test_cfg"),
)


def prepare_run(
    config: ConfigLike,
    options: Mapping[str, Any] | None,
    targets: Sequence[str] | None,
    launcher: str,
) -> Config:
    """Load ``config`` for ``targets``, and initialize the process group of ``launcher``."""
    cfg = load_config(config, options)
    _drop_tested_weights(cfg)
    cfg.launcher = launcher
    select_targets(cfg, targets)
    if launcher != "none":
        _init_process_group(cfg)
        if not torch.cuda.is_available():
            _configure_cpu_ranks(cfg)
    return cfg


def check_loop_settings(cfg: Config, mode: str) -> None:
    """Require the settings of the loop ``mode``, and remove the incomplete loops that it omits.

    An absent ``val_cfg`` or ``test_cfg`` is the default loop. Training validates unless
    ``val_dataloader`` or ``val_cfg`` is ``None``.

    Raises:
        InputError: A setting of ``train`` or ``test``, whichever ``mode`` is, is missing.
    """
    for name in ("val", "test"):
        if cfg.get(f"{name}_dataloader") and f"{name}_cfg" not in cfg:
            cfg[f"{name}_cfg"] = {}
    for name, keys in _LOOP_KEYS.items():
        missing_keys = [key for key in keys if cfg.get(key) is None]
        if missing_keys and (name == mode or (mode, missing_keys) == ("train", ["val_evaluator"])):
            raise InputError(
                f"{cfg.filename} lacks {', '.join(missing_keys)}, which `{mode}` needs. Use a "
                "complete config; `advstyle init SOURCE TARGET` writes one."
            )
        if 0 < len(missing_keys) < len(keys):
            cfg.update(dict.fromkeys(keys))
    if cfg.get("optim_wrapper") is None and cfg.get("param_scheduler"):
        cfg.param_scheduler = None


def get_work_directory(cfg: Config, work_dir: str | Path | None, suffix: str) -> str:
    """Return ``work_dir``, or else the default work directory of ``cfg`` with ``suffix``."""
    # The run name includes the config's directory, since methods use the same file names.
    default_directory = Path(cfg.get("work_dir") or Path("work_dirs", get_run_name(cfg.filename)))
    return str(work_dir or f"{default_directory}{suffix}")


def _drop_tested_weights(cfg: Config) -> None:
    """Remove the ``load_from`` that ``test`` of earlier releases wrote into the saved config."""
    source = cfg.get("load_from") or ""
    is_saved_config = "launcher" in cfg and source.startswith(SAFE_SCHEME)
    if is_saved_config and cfg.filename and not cfg.get("resume"):
        checkpoint = Path(source.removeprefix(SAFE_SCHEME))
        if checkpoint.resolve().parent == Path(cfg.filename).resolve().parent:
            cfg.load_from = None
            message = f"Ignoring the tested weights {checkpoint} in load_from of {cfg.filename}."
            print_log(message, "current", logging.WARNING)


def _init_process_group(cfg: Config) -> None:
    """Connect the ranks before the runner would, since rank 0 first locks the work directory."""
    if dist.is_initialized():
        return
    if torch.cuda.is_available():
        init_dist(cfg.launcher, **cfg.get("env_cfg", {}).get("dist_cfg", {}))
    elif cfg.launcher == "pytorch" and "RANK" in os.environ:
        dist.init_process_group("gloo")  # MMEngine's launchers assume a GPU for each rank
    else:
        raise InputError("Without a GPU, start several processes with tools/dist_train.sh.")


def _configure_cpu_ranks(cfg: Config) -> None:
    """Replace the normalization and the model wrapper that need a GPU."""
    for node in iter_nested_dicts(cfg.model):
        if node.get("type") == "SyncBN":
            node["type"] = "BN"
    cfg.model_wrapper_cfg = dict(
        type="MMDistributedDataParallel",
        device_ids=None,
        broadcast_buffers=True,  # the input gradient depends on the running statistics
        find_unused_parameters=cfg.get("find_unused_parameters", False),
    )
