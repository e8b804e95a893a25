"""Functions that the tests run in other processes."""

import itertools
import os
import signal
from pathlib import Path

import torch
from mmengine.registry import MODELS

from mmseg_advstyle import apis
from mmseg_advstyle.apis.adaptation import adapt
from mmseg_advstyle.engine.hooks.checkpoint import AtomicCheckpointHook


def adapt_on_rank(rank, inputs, work_dir, options):
    result = adapt(
        *inputs, teacher=inputs[:2], work_dir=work_dir, launcher="pytorch", options=options
    )
    assert result.accepted and result.checkpoint.exists()


def train_and_save_weights(rank, config, work_dir, options, resume=False):
    runner = apis.train(
        config, work_dir=work_dir, launcher="pytorch", options=options, resume=resume
    )
    torch.save(runner.model.module.state_dict(), Path(work_dir, f"rank{rank}.pt"))


def evaluate(rank, config, checkpoint, work_dir, options):
    apis.test(config, checkpoint, work_dir=work_dir, launcher="pytorch", options=options)


def run_whitening_on_rank(rank, name, features, directory):
    rank_features = features.chunk(2)[rank].clone().requires_grad_()
    result = MODELS.get(name)(features.shape[1]).double()(rank_features)
    result.pow(3).sum().backward()
    torch.save((result.detach(), rank_features.grad), Path(directory, f"rank{rank}.pt"))


def train_until_killed(config, work_dir, options, write_index):
    """Resume, and receive SIGKILL in the middle of the ``write_index``-th checkpoint write."""
    torch.set_num_threads(1)
    write_indices = itertools.count(1)

    def fsync(descriptor):
        if next(write_indices) == write_index:
            os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    def install_fsync(*arguments, **kwargs):
        os.fsync = fsync  # after the config has been saved

    AtomicCheckpointHook.before_train_iter = install_fsync
    cfg = apis.load_config(config, options)
    del cfg.default_hooks["styles"]  # its images would count as writes
    apis.train(cfg, work_dir=work_dir, validate=False, resume=True)
