"""Training a model."""

import copy
import gc
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import barrier, is_main_process
from mmengine.logging import print_log
from mmengine.model import BaseModule
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from ..core.checkpoint import read_checkpoint
from ..core.config import ConfigLike, convert_build_errors, use_default_scope
from ..core.distributed import check_same_file, is_shared_directory, run_on_main_rank
from ..core.run_record import RunRecord
from ..engine.hooks.state_dict_check import StateDictCheckHook
from ..engine.protocols import (
    get_dataset_config,
    is_validated_on_source,
    list_source_names,
    select_source,
    validate_on_source,
)
from ..engine.runner import lock_work_directory, open_runner
from ..engine.runner_access import list_hooks
from ..engine.trackers import add_tracker
from ..engine.work_dir import (
    archive_previous_run,
    check_work_directory,
    find_best_checkpoint,
    list_checkpoints,
)
from ..errors import InputError
from ..regularizers.base import Regularizer
from ..reports.aggregation import merge_source_reports
from ..reports.html import write_report
from ..reports.schema import REPORT_FILENAME, Report, read_report
from .evaluation import run_test_loop
from .run_config import check_loop_settings, get_work_directory, prepare_run


def train(
    config: ConfigLike,
    *,
    work_dir: str | Path | None = None,
    source: str | None = None,
    targets: Sequence[str] | None = None,
    select: str = "last",
    validate: bool = True,
    resume: bool = False,
    seed: int | None = None,
    amp: bool = False,
    replace_head: bool = False,
    logger: str | None = None,
    launcher: str = "none",
    options: Mapping[str, Any] | None = None,
) -> Runner:
    """Train a model and evaluate it on every target, as ``advstyle train`` does.

    Args:
        config: A file, the name of a shipped config, or a config.
        work_dir: The directory for checkpoints, logs and the report. By default
            ``work_dirs/<config>``.
        source: The name of the domain to train on, if the config has several.
        targets: The names of the targets to evaluate. By default all.
        select: ``last`` evaluates the last checkpoint, and ``source`` a classifier's best on the
            source's validation split.
        validate: Whether to evaluate the targets.
        resume: Whether to resume from the newest checkpoint in ``work_dir``.
        seed: Overrides the config's seed.
        amp: Whether to use fp16 with loss scaling on a GPU.
        replace_head: Whether to reinitialize the head layers that do not match ``load_from``.
        logger: ``tensorboard``, ``wandb`` or ``mlflow`` also receives the losses and scores.
        launcher: ``none``, ``pytorch``, ``slurm`` or ``mpi``.
        options: Values by key path, as in ``--cfg-options``.

    Returns:
        The finished runner.

    Raises:
        InputError: An argument, the config or the data is invalid.
    """
    check_training_arguments(select, seed)
    cfg = prepare_run(config, options, targets, launcher)
    check_loop_settings(cfg, "train")
    cfg.work_dir = get_work_directory(cfg, work_dir, f"_{source}" if source else "")
    if source is not None:
        select_source(cfg, source, targets)
    final_test_cfg = None
    if select == "source" or is_validated_on_source(cfg):
        final_test_cfg = _prepare_final_test(cfg) if validate else None
        validate_on_source(cfg)
    elif not validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if seed is not None:
        cfg.merge_from_dict({"randomness.seed": seed})
    if replace_head:
        cfg.merge_from_dict(
            {"default_hooks.weights": dict(type="StateDictCheckHook", replace_head=True)}
        )
    if logger is not None:
        add_tracker(cfg, logger)
    if amp:
        _enable_amp(cfg)
    # `load_from` is a checkpoint to resume from only if it was given together with `resume`.
    resume_path = cfg.get("load_from") if cfg.get("resume") else (options or {}).get("load_from")
    with lock_work_directory(cfg.work_dir):
        if final_test_cfg is not None and not is_shared_directory(Path(cfg.work_dir)):
            raise InputError(
                "--select source tests the best checkpoint on every rank, but the machines do not "
                f"share {cfg.work_dir}. Give a shared --work-dir, or train on one machine."
            )
        saved_config = copy.deepcopy(cfg)
        if resume or cfg.get("resume"):
            _configure_resume(cfg, resume_path)
            # The saved config describes the run from its start.
            saved_config.resume = False
            if resume_path and cfg.load_from == resume_path:
                saved_config.load_from = None
        with convert_build_errors(), open_runner(cfg, saved_config=saved_config) as runner:
            if cfg.get("load_from") and (cfg.get("resume") or _loads_all_weights(runner)):
                _skip_pretrained_weights(runner.model)
            runner.train()
        if final_test_cfg is not None:
            barrier()  # until rank 0 has written the checkpoint
            run_test_loop(final_test_cfg, find_best_checkpoint(cfg.work_dir), ends_training=True)
    return runner


def train_each_source(
    config: ConfigLike,
    *,
    work_dir: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    **arguments: Any,
) -> Report | None:
    """Train once on each source of the config, as ``advstyle train --each-source`` does.

    Args:
        config: A file, the name of a shipped config, or a config.
        work_dir: The directory for the report. Each run uses ``<work_dir>/<source>``.
        options: Values by key path, as in ``--cfg-options``.
        **arguments: The other arguments of :func:`train`.

    Returns:
        On rank 0, the report, which has a column for each source. Otherwise ``None``.
    """
    if not arguments.get("validate", True):
        raise InputError("--each-source evaluates the targets, so it excludes --no-validate.")
    cfg = prepare_run(config, options, None, arguments.get("launcher", "none"))
    directory = Path(get_work_directory(cfg, work_dir, "_each_source"))
    source_names = list_source_names(cfg)
    for name in source_names:
        select_source(copy.deepcopy(cfg), name, arguments.get("targets"))  # fail before any run
    with lock_work_directory(directory):
        run_on_main_rank(lambda: check_work_directory(directory))
        for name in source_names:
            train(config, source=name, work_dir=directory / name, options=options, **arguments)
            gc.collect()  # a runner has reference cycles, which keep its datasets in memory
        return write_merged_report(directory, source_names) if is_main_process() else None


def write_merged_report(directory: Path, source_names: Sequence[str]) -> Report:
    """Merge the reports in ``directory/<source>`` into one in ``directory``, and return it."""
    report = merge_source_reports({name: read_report(directory / name) for name in source_names})
    is_written = (directory / REPORT_FILENAME).exists() and read_report(directory) == report
    if not is_written:
        archive_previous_run(directory)
        write_report(report, {}, directory)
    return report


def check_training_arguments(select: str, seed: int | None) -> None:
    """Raise an ``InputError`` if one of these arguments of :func:`train` is invalid."""
    if select not in ("last", "source"):
        raise InputError(f"select must be 'last' or 'source', got {select!r}.")
    if seed is not None and not 0 <= seed < 2**32:
        raise InputError(f"seed must be in [0, {2**32 - 1}], got {seed}.")


def _prepare_final_test(cfg: Config) -> Config:
    """Return a copy of ``cfg`` for the test after training, once its targets are known to exist."""
    check_loop_settings(cfg, "test")
    with use_default_scope(cfg):
        DATASETS.build(get_dataset_config(cfg, "test"))
    return copy.deepcopy(cfg)


def _enable_amp(cfg: Config) -> None:
    if torch.cuda.is_available():
        loss_scale = cfg.optim_wrapper.get("loss_scale", "dynamic")
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale=loss_scale)
    else:
        message = "--amp has no effect on a CPU, where bf16 is used if the processor supports it."
        print_log(message, "current", logging.WARNING)


def _configure_resume(cfg: Config, resume_path: str | None) -> None:
    """Resume from ``resume_path``, or else from the newest checkpoint in the work directory."""
    # `last_checkpoint` contains an absolute path, which is stale once the directory is moved.
    checkpoints = run_on_main_rank(lambda: list_checkpoints(cfg.work_dir))
    if resume_path and checkpoints:
        check_same_file(checkpoints[-1])
        # Repeating the command of a fine-tuning run resumes that run, not its initial weights.
        record = RunRecord.from_checkpoint(read_checkpoint(checkpoints[-1]))
        if record and record.settings.get("load_from") == resume_path:
            resume_path = None
    path = resume_path or (str(checkpoints[-1]) if checkpoints else None)
    cfg.resume, cfg.load_from = bool(path), path or cfg.get("load_from")
    if not path:
        message = f"{cfg.work_dir} contains no checkpoint, so this run starts at the beginning."
        print_log(message, "current", logging.WARNING)


def _loads_all_weights(runner: Runner) -> bool:
    """Return whether ``load_from`` must replace every weight, and no regularizer copies any."""
    is_strict = any(not hook.replace_head for hook in list_hooks(runner, StateDictCheckHook))
    return is_strict and all(
        type(module).init_from_model is Regularizer.init_from_model
        for module in runner.model.modules()
        if isinstance(module, Regularizer)
    )


def _skip_pretrained_weights(model: torch.nn.Module) -> None:
    """Clear each ``init_cfg``, so that no weights are downloaded only to be replaced."""
    module: BaseModule
    for module in model.modules():
        if isinstance(getattr(module, "init_cfg", None), dict):
            module.init_cfg = None
