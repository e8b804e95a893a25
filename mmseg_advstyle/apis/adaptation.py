"""Adapting a segmentor to unlabeled frames."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.config import ConfigLike
from ..engine.console import hide_info_lines
from ..engine.runner import lock_work_directory
from ..segmentation.adaptation.recipes import (
    resolve_recipe,
)
from ..segmentation.adaptation.training_config import (
    restore_original_config,
)
from .adaptation_job import AdaptationJob, AdaptationResult
from .config import load_config
from .run_config import get_work_directory, prepare_run

__all__ = ["AdaptationResult", "adapt"]


def adapt(
    config: ConfigLike,
    checkpoint: str | Path,
    frames: str | Path | Sequence[str | Path],
    *,
    teacher: tuple[ConfigLike, str | Path] | None = None,
    recipe: str | None = None,
    source_free: bool = False,
    work_dir: str | Path | None = None,
    targets: Sequence[str] | None = None,
    validate: bool = True,
    resume: bool = False,
    seed: int | None = None,
    launcher: str = "none",
    options: Mapping[str, Any] | None = None,
) -> AdaptationResult:
    """Adapt a trained segmentor to unlabeled frames, as ``advstyle adapt`` does.

    Args:
        config: The model's config: a file, the name of a shipped config, or a config.
        checkpoint: The model's weights, which are not changed.
        frames: Images, videos, and directories of them.
        teacher: The config and checkpoint of a stronger model with the same classes.
        recipe: The name of a file in ``configs/adapt/recipes``. By default ``adaptation.recipe``
            of the config, or else the best one for the model.
        source_free: Whether to adapt without the config's source data.
        work_dir: The directory for all outputs. By default ``work_dirs/<config>_adapted``.
        targets: The names of the labeled targets to evaluate before and after. By default all.
        validate: Whether to evaluate the targets. The acceptance test does not use them.
        resume: Whether to resume from the newest checkpoint in ``work_dir``.
        seed: Overrides the config's seed.
        launcher: ``none``, ``pytorch``, ``slurm`` or ``mpi``.
        options: Values by key path, as in ``--cfg-options``.

    Raises:
        InputError: An argument, the config or the data is invalid.
    """
    cfg = load_config(config)
    restore_original_config(cfg)
    cfg = prepare_run(cfg, options, targets, launcher)
    cfg.work_dir, cfg.resume = get_work_directory(cfg, work_dir, "_adapted"), False
    if seed is not None:
        cfg.merge_from_dict({"randomness.seed": seed})
    recipe, settings = resolve_recipe(
        cfg, recipe, has_teacher=bool(teacher), source_free=source_free
    )
    sources = [frames] if isinstance(frames, (str, Path)) else list(frames)
    job = AdaptationJob(
        cfg, Path(checkpoint).expanduser(), sources, recipe, settings, source_free, resume
    )
    job.check_paths()
    with lock_work_directory(cfg.work_dir), hide_info_lines():
        return job.run(teacher, validate)
