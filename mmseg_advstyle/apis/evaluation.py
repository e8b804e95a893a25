"""Evaluating a checkpoint."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..core.config import ConfigLike, convert_build_errors, iter_nested_dicts
from ..engine.protocols import select_targets_from_checkpoint
from ..engine.runner import open_runner
from ..segmentation.submission import configure_submission
from .run_config import check_loop_settings, get_work_directory, prepare_run
from .tta import enable_tta


def test(
    config: ConfigLike,
    checkpoint: str | Path,
    *,
    work_dir: str | Path | None = None,
    targets: Sequence[str] | None = None,
    tta: bool = False,
    out: str | Path | None = None,
    submission: str | None = None,
    show: bool = False,
    show_dir: str | Path | None = None,
    wait_time: float = 2.0,
    launcher: str = "none",
    options: Mapping[str, Any] | None = None,
) -> dict[str, float]:
    """Evaluate a checkpoint on every target, and write a report, as ``advstyle test`` does.

    Args:
        config: A file, the name of a shipped config, or a config.
        checkpoint: A ``.pth`` or ``.safetensors`` file.
        work_dir: The directory for logs and the report. By default ``work_dirs/<config>``.
        targets: The names of the targets to evaluate. By default all.
        tta: Whether to use test-time augmentation.
        out: The directory for the predicted masks or classes.
        submission: ``test`` or ``val``: instead of scoring, write the predictions of that split
            to ``out``, as the servers of Cityscapes, ACDC and Dark Zurich take them.
        show: Whether to show each prediction in a window.
        show_dir: The directory for visualized predictions.
        wait_time: The seconds for which ``show`` displays each prediction.
        launcher: ``none``, ``pytorch``, ``slurm`` or ``mpi``.
        options: Values by key path, as in ``--cfg-options``.

    Returns:
        The scores, with keys such as ``cityscapes/mIoU``.

    Raises:
        InputError: The config, the checkpoint or the data is invalid.
    """
    cfg = prepare_run(config, options, targets, launcher)
    check_loop_settings(cfg, "test")
    suffix = select_targets_from_checkpoint(cfg, checkpoint, targets)
    cfg.work_dir = get_work_directory(cfg, work_dir, suffix)
    if show or show_dir:
        hook = dict(type="PredictionVisualizationHook", draw=True, show=show, wait_time=wait_time)
        cfg.default_hooks = dict(cfg.get("default_hooks", {}), visualization=hook)
        if show_dir:
            cfg.visualizer.save_dir = str(show_dir)
    if tta:
        enable_tta(cfg)
    if submission is not None:
        configure_submission(cfg, submission, out)
    elif out is not None:  # of several metrics, the first saves the predictions
        next(iter_nested_dicts(cfg.test_evaluator))["output_dir"] = str(out)
    return run_test_loop(cfg, checkpoint)


test.__test__ = False  # type: ignore[attr-defined]  # so that pytest does not collect it


def run_test_loop(
    cfg: Config, checkpoint: str | Path, *, ends_training: bool = False
) -> dict[str, float]:
    """Evaluate ``checkpoint`` with a prepared config. See ``open_runner`` for ``ends_training``."""
    cfg.load_from, cfg.resume = str(checkpoint), False
    with convert_build_errors(), open_runner(cfg, ends_training=ends_training) as runner:
        return runner.test()
