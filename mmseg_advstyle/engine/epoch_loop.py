"""An epoch-based training loop that resumes exactly."""

import itertools
from typing import Any

from mmengine.registry import LOOPS
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn

from ..core.seeding import ITERATION_STREAM, derive_seed
from ..errors import InputError
from .batch_plan import BatchPlan, resolve_total_batch
from .loop import seed_all
from .runner_access import broadcast_buffers
from .training_loader import build_training_loader, restore_sampler_seed


@LOOPS.register_module()
class ResumableEpochTrainLoop(EpochBasedTrainLoop):
    """MMEngine's epoch loop, with each sample and iteration seeded by its position in the run.

    It also resumes within an epoch. An epoch's last batch is filled from the next epoch, unless
    the loader has ``drop_last``.

    Args:
        dataloader: Without a ``batch_size``, the ranks divide ``auto_scale_lr.base_batch_size``.
        **kwargs: See MMEngine's ``EpochBasedTrainLoop``.
    """

    _epoch: int

    def __init__(self, runner: Runner, dataloader: dict[str, Any], **kwargs: Any) -> None:
        rank_count = runner.world_size
        total_batch = resolve_total_batch(
            runner.cfg, dataloader.get("batch_size"), rank_count, None
        )
        if total_batch % rank_count:
            raise InputError(
                f"An epoch loop cannot divide a total batch of {total_batch} among {rank_count} "
                "processes. Set train_dataloader.batch_size, which counts for each process."
            )
        plan = BatchPlan(total_batch, total_batch, runner.rank, rank_count)
        super().__init__(runner, build_training_loader(runner, dataloader, plan), **kwargs)

    def run(self) -> nn.Module:
        """Train until ``max_epochs``, or until a hook sets ``stop_training``."""
        self.runner.call_hook("before_train")
        restore_sampler_seed(self.runner)
        if self._iter and self._iter == self._epoch * len(self.dataloader):
            self._validate_if_due()  # the checkpoint was saved before this validation
        while self._epoch < self._max_epochs and not self.stop_training:
            self.run_epoch()
            self._validate_if_due()
        self.runner.call_hook("after_train")
        return self.runner.model

    def run_epoch(self) -> None:
        """Run the iterations that remain of the current epoch."""
        runner, loader = self.runner, self.dataloader
        runner.call_hook("before_train_epoch")
        runner.model.train()
        completed_count = self._iter - self._epoch * len(loader)
        loader.sampler.skip(self._epoch * len(loader.sampler) + completed_count * loader.batch_size)
        batches = itertools.islice(loader, len(loader) - completed_count)
        for batch_index, batch in enumerate(batches, completed_count):
            seed_all(derive_seed(runner.seed, ITERATION_STREAM, runner.rank, self._iter))
            self.run_iter(batch_index, batch)
        runner.call_hook("after_train_epoch")
        self._epoch += 1

    def _validate_if_due(self) -> None:
        self._decide_current_val_interval()
        is_due = self._epoch % self.val_interval == 0 or self._epoch == self._max_epochs
        if self.runner.val_loop is not None and is_due and self._epoch >= self.val_begin:
            broadcast_buffers(self.runner)
            self.runner.val_loop.run()
