"""The division of a run's total batch among processes and micro-batches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.runner import Runner, find_latest_checkpoint

from ..core.checkpoint import read_checkpoint
from ..errors import InputError
from .runner_access import get_load_path

PLAN_KEY = "batch_plan"
"""The message hub entry, and so the checkpoint entry, that holds the plan."""


@dataclass(frozen=True)
class BatchPlan:
    """How one iteration's images are divided.

    Attributes:
        total_batch: Images per iteration over all processes.
        micro_batch: The maximum image count in one forward pass of a process.
        rank: This process's index.
        world_size: The number of processes. Those beyond ``total_batch`` repeat earlier images.
    """

    total_batch: int
    micro_batch: int
    rank: int = 0
    world_size: int = 1

    @property
    def per_process(self) -> int:
        """The number of images that this process loads for an iteration."""
        return len(range(self.rank % self.total_batch, self.total_batch, self.world_size))

    @property
    def max_per_process(self) -> int:
        """The largest :attr:`per_process` of any process."""
        return math.ceil(self.total_batch / self.world_size)

    def list_micro_batches(self) -> list[tuple[slice, float]]:
        """Return each forward pass's images, and the loss weight that gives the total's mean.

        All processes get the same number of passes, as synchronized batch norm requires.
        """
        min_per_process = max(self.total_batch // self.world_size, 1)
        # Some models cannot train on a single image, so avoid that unless `micro_batch` is 1.
        max_pass_count = max(min_per_process // min(self.micro_batch, 2), 1)
        pass_count = min(math.ceil(self.max_per_process / self.micro_batch), max_pass_count)
        replica_count = len(range(self.rank % self.total_batch, self.world_size, self.total_batch))
        bounds = [self.per_process * index // pass_count for index in range(pass_count + 1)]
        return [
            (
                slice(start, stop),
                (stop - start) * self.world_size / (self.total_batch * replica_count),
            )
            for start, stop in zip(bounds, bounds[1:])  # noqa: RUF007
        ]


def read_saved_plan(runner: Runner) -> dict[str, int]:
    """Return ``total_batch`` and ``micro_batch`` of the run that ``runner`` resumes, if any."""
    if not runner.cfg.get("resume"):
        return {}
    path = get_load_path(runner) or find_latest_checkpoint(runner.work_dir)
    if not path or not Path(path).is_file():
        return {}
    checkpoint = read_checkpoint(path)
    if plan := checkpoint.get("message_hub", {}).get("runtime_info", {}).get(PLAN_KEY):
        return plan
    # Format version 1 has no micro-batches, and records the total with accumulation.
    if record := checkpoint.get("meta", {}).get("advstyle", {}).get("training"):
        return dict(total_batch=record["total_batch"] // record["accumulation"])
    return {}


def resolve_total_batch(
    cfg: Mapping[str, Any], batch_size: int | None, world_size: int, saved_total: int | None
) -> int:
    """Return the images per iteration over all processes.

    Args:
        cfg: The run's config. ``auto_scale_lr.base_batch_size`` is the recipe's batch per update.
        batch_size: An explicit ``train_dataloader.batch_size``, which counts for each process.
        world_size: The number of processes.
        saved_total: The total of the run that is resumed.
    """
    if batch_size is not None:
        if not isinstance(batch_size, int) or batch_size < 1:
            raise InputError(f"train_dataloader.batch_size must be at least 1, got {batch_size!r}.")
        return batch_size * world_size
    if saved_total:
        return saved_total
    recipe_batch = (cfg.get("auto_scale_lr") or {}).get("base_batch_size")
    accumulation_steps = get_accumulation(cfg)
    if not isinstance(recipe_batch, int) or recipe_batch < 1 or recipe_batch % accumulation_steps:
        raise InputError(
            f"auto_scale_lr.base_batch_size, the total batch, must be a positive multiple of "
            f"optim_wrapper.accumulative_counts={accumulation_steps}, got {recipe_batch!r}. "
            "Change it, or set train_dataloader.batch_size, which counts for each process."
        )
    return recipe_batch // accumulation_steps


def get_accumulation(cfg: Mapping[str, Any]) -> int:
    """Return the number of iterations per optimizer update."""
    return (cfg.get("optim_wrapper") or {}).get("accumulative_counts", 1)
