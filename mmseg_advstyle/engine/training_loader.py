"""The training loader of the resumable loops."""

import os
from functools import partial
from typing import Any

from mmengine.runner import Runner
from torch.utils.data import DataLoader

from ..data.seeded_loading import add_sample_seeds
from .batch_plan import BatchPlan, get_accumulation
from .termination import init_protected_worker

_MAX_DEFAULT_WORKERS = 12


def count_default_workers() -> int:
    """Return the loader workers for one GPU: the cores per process, less two for the loop."""
    core_count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    )
    cores_per_process = (core_count or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return min(max(cores_per_process - 2, 2), _MAX_DEFAULT_WORKERS)


def build_training_loader(
    runner: Runner, settings: dict[str, Any], plan: BatchPlan
) -> DataLoader[Any]:
    """Build a loader with seeded samples and ``plan``'s batch, and adjust ``auto_scale_lr`` to it.

    Args:
        runner: The runner, before it has built its optimizer.
        settings: Its ``train_dataloader``, whose ``batch_size`` is set in place.
        plan: The division of the total batch.
    """
    settings["batch_size"] = plan.per_process
    if recipe_batch := (runner.auto_scale_lr or {}).get("base_batch_size"):
        # MMEngine scales by batch_size * world_size, which ignores accumulation.
        update_batch = plan.total_batch * get_accumulation(runner.cfg)
        recipe_batch *= plan.per_process * plan.world_size / update_batch
        runner.auto_scale_lr = dict(runner.auto_scale_lr, base_batch_size=recipe_batch)
    if next(runner.model.parameters()).is_cuda or settings.get("persistent_workers"):
        settings.setdefault("num_workers", count_default_workers())
    loader = runner.build_dataloader(
        add_sample_seeds(settings), runner.seed, _has_rank_seeds(runner)
    )
    loader.worker_init_fn = partial(init_protected_worker, loader.worker_init_fn)
    return loader


def restore_sampler_seed(runner: Runner) -> None:
    """Set the sampler's seed from a resumed checkpoint, unless its config sets another."""
    sampler_settings = runner.cfg.get("train_dataloader", {}).get("sampler", {})
    if sampler_settings.get("seed") is None and not _has_rank_seeds(runner):
        runner.train_dataloader.sampler.seed = runner.seed


def _has_rank_seeds(runner: Runner) -> bool:
    return runner.cfg.get("randomness", {}).get("diff_rank_seed", False)
