"""The timing of each iteration of a real run."""

import math
import resource
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ..core.filesystem import write_json

TIMINGS_FILENAME = "timings.json"
READY_FILENAME = "ready"


@dataclass(frozen=True)
class TimingSchedule:
    """At least ``steps`` timed iterations, after ``setup`` and a warm-up.

    Loader workers fill a queue of two batches each during the setup, and later deliver in bursts.
    Both would hide loader stalls from the median. The warm-up therefore drains that queue, and
    each timing is the mean over one batch from every worker.

    Attributes:
        steps: The minimum number of timed iterations.
        workers: The number of loader workers, if loader stalls are to be measured.
        setup: Iterations for compiling and autotuning, which may overlap with other runs' setups.
    """

    steps: int
    workers: int = 0
    setup: int = 0

    @property
    def untimed(self) -> int:
        """The number of setup and warm-up iterations."""
        return self.setup + (3 * self.workers or 1)

    @property
    def total(self) -> int:
        """The total number of iterations."""
        group_size = self.workers or 1
        return self.untimed + math.ceil(self.steps / group_size) * group_size

    def select_timed(self, seconds: Sequence[float]) -> list[float]:
        """Average the per-iteration ``seconds`` after the warm-up, in groups of ``workers``."""
        return np.reshape(seconds[self.untimed :], (-1, self.workers or 1)).mean(1).tolist()


def _get_peak_memory() -> int:
    """Return the peak bytes: of tensors on a GPU, and of the whole process on a CPU."""
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


@HOOKS.register_module()
class TimingHook(Hook):
    """Times whole iterations: loading, the step, the metric and the other hooks.

    Args:
        total: Training stops after this many iterations, regardless of ``max_iters``.
        setup: After this many iterations, wait for a line on standard input.
    """

    priority = "HIGH"  # before the logger, which resets the GPU's peak

    def __init__(self, total: int, setup: int = 0) -> None:
        self.total, self.setup = total, setup
        self.timestamps: list[Any] = []
        self.peak_bytes: list[int] = []

    def _record_timestamp(self, runner: Runner) -> None:
        # A CUDA event, because synchronization would prevent asynchronous kernel launches.
        if torch.cuda.is_available():
            self.timestamps.append(torch.cuda.Event(enable_timing=True))
            self.timestamps[-1].record()
        else:
            self.timestamps.append(time.perf_counter())

    def after_test_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        """Record the time and the peak memory."""
        self._record_timestamp(runner)
        if batch_idx == 0 and torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()  # autotuning tries workspaces of any size
        self.peak_bytes.append(_get_peak_memory())
        if batch_idx + 1 == self.setup:
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
            Path(runner.work_dir, READY_FILENAME).touch()
            sys.stdin.readline()

    def after_train_iter(self, runner: Runner, batch_idx: int, *args: Any, **kwargs: Any) -> None:
        """Record the time and the peak memory, and stop after ``total`` iterations."""
        self.after_test_iter(runner, batch_idx)
        runner.train_loop.stop_training = batch_idx + 1 >= self.total

    before_train_epoch = before_test_epoch = _record_timestamp

    def after_run(self, runner: Runner) -> None:
        """Write the timings into the work directory."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
            seconds = [start.elapsed_time(end) / 1000 for start, end in pairwise(self.timestamps)]
        else:
            seconds = np.diff(self.timestamps).tolist()
        timings = dict(seconds=seconds, peak_bytes=self.peak_bytes)
        write_json(Path(runner.work_dir, TIMINGS_FILENAME), timings)
