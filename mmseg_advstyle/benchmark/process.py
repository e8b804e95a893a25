"""Timed runs of ``tools/train.py`` and ``tools/test.py``, each in a separate process."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch
from mmengine.config import Config

from ..core.config_paths import get_config_directory
from ..core.config_text import format_config
from ..core.filesystem import write_text
from ..errors import InputError
from .table import Measurement
from .timing import READY_FILENAME, TIMINGS_FILENAME, TimingSchedule


@dataclass
class Job:
    """One ``variant`` of the workload named ``work``.

    Attributes:
        checkpoint: The weights to test. Without them, ``cfg`` is trained.
        memory_gib: An upper estimate of the job's GPU memory.
    """

    work: str
    variant: str
    cfg: Config
    schedule: TimingSchedule
    checkpoint: Path | None = None
    memory_gib: float = 2.0


class _JobProcess:
    def __init__(self, job: Job, scratch: Path) -> None:
        self.job = job
        self.directory = Path(tempfile.mkdtemp(dir=scratch))
        hook = dict(type="TimingHook", total=job.schedule.total, setup=job.schedule.setup)
        job.cfg.custom_hooks = [hook]
        write_text(self.directory / "config.py", format_config(job.cfg.to_dict()))
        script = (
            get_config_directory().parent / "tools" / ("test.py" if job.checkpoint else "train.py")
        )
        arguments = [script, self.directory / "config.py", job.checkpoint or "--no-validate"]
        with (self.directory / "output.txt").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *arguments, "--work-dir", self.directory / "run"],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )

    def wait_for_setup(self) -> None:
        while (
            self.process.poll() is None and not (self.directory / "run" / READY_FILENAME).exists()
        ):
            time.sleep(0.1)

    def measure(self) -> Measurement:
        self.process.communicate(b"\n")
        if self.process.returncode:
            output = (self.directory / "output.txt").read_text(errors="replace")[-3000:]
            raise InputError(
                f"{self.job.work}: {self.job.variant} ended with status {self.process.returncode}. "
                f"If memory ran out, lower --batch or --crops, or omit evaluate-large.\n{output}"
            )
        timings = json.loads((self.directory / "run" / TIMINGS_FILENAME).read_bytes())
        seconds = self.job.schedule.select_timed(timings["seconds"])
        return Measurement(self.job.work, self.job.variant, seconds, timings["peak_bytes"])


def group_jobs(jobs: Sequence[Job], memory_gib: float, max_size: int) -> list[list[Job]]:
    """Pack ``jobs`` first-fit into groups of at most ``max_size`` jobs and ``memory_gib``."""
    groups: list[list[Job]] = []
    for job in jobs:
        for group in groups:
            if (
                len(group) < max_size
                and sum(member.memory_gib for member in [*group, job]) <= memory_gib
            ):
                group.append(job)
                break
        else:
            groups.append([job])
    return groups


def run_jobs(jobs: Sequence[Job], scratch_directory: Path) -> Iterator[Measurement]:
    """Time the jobs one at a time. On a GPU, several start up and compile at once before that."""
    memory_gib = torch.cuda.mem_get_info()[0] / 2**30 if torch.cuda.is_available() else 0
    for group in group_jobs(jobs, memory_gib, os.cpu_count() or 1):
        with ExitStack() as stack:
            processes = []
            for job in group:
                processes.append(_JobProcess(job, scratch_directory))
                stack.callback(processes[-1].process.kill)
            for process in processes:
                process.wait_for_setup()
            for process in processes:
                yield process.measure()
