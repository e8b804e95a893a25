"""A hook that simulates a job scheduler's SIGTERM, and the worker that receives it."""

import multiprocessing
import os
import signal
import subprocess

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmseg_advstyle import apis


@HOOKS.register_module()
class SigtermHook(Hook):
    def __init__(self, iteration):
        self.iteration = iteration

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter + 1 == self.iteration and runner.rank == runner.world_size - 1:
            # From another process, since a worker exits on a SIGTERM from its parent.
            for worker in multiprocessing.active_children():
                subprocess.run(["sh", "-c", f"kill -TERM {worker.pid}"], check=True)
            os.kill(os.getpid(), signal.SIGTERM)


def build_options(iteration, key, value):
    return {"custom_hooks": [dict(type="SigtermHook", iteration=iteration)], key: value}


def train_until_sigterm(rank, config, work_dir):
    options = build_options(3, "train_cfg.micro_batch", 1)
    with pytest.raises(SystemExit):
        apis.train(config, work_dir=work_dir, launcher="pytorch", options=options)
