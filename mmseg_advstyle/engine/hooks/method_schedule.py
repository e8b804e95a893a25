"""The hook that drives every :class:`ScheduledMethod` of a model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, override

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner

from ...regularizers.schedule import ScheduleContext, ScheduledMethod, list_methods
from ..loop import get_total_batch
from ..runner_access import (
    broadcast_buffers,
    get_load_path,
    is_resuming,
    unwrap_model,
)
from ..termination import init_protected_worker


def build_schedule_context(runner: Runner) -> ScheduleContext:
    """Describe the current iteration of ``runner``."""
    loader = runner.train_dataloader
    epoch_length = len(loader.dataset) / get_total_batch(runner)
    counts_epochs = isinstance(runner.train_loop, EpochBasedTrainLoop)
    return ScheduleContext(
        model=unwrap_model(runner),
        loader=loader,
        seed=runner.seed,
        iteration=runner.iter,
        max_iters=runner.max_iters,
        epoch=runner.epoch if counts_epochs else int(runner.iter / epoch_length),
        epoch_length=max(int(epoch_length), 1),
        logger=runner.logger,
        init_worker=partial(init_protected_worker, None),
    )


@HOOKS.register_module()
class MethodScheduleHook(Hook):
    """Runs the due updates of the model's scheduled methods, and stores their artifacts."""

    is_recorded = False
    methods: Sequence[ScheduledMethod] = ()

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if is_resuming(runner):
            path = get_load_path(runner)
            directory = Path(path).parent if path else Path(runner.work_dir)
            for method in list_methods(runner, ScheduledMethod):
                method.load_artifacts(directory, checkpoint["meta"].get("advstyle", {}))

    @override
    def before_train(self, runner: Runner) -> None:
        self.methods = list_methods(runner, ScheduledMethod)
        for method in self.methods:
            method.start_schedule(build_schedule_context(runner))
            method.is_scheduled = True

    @override
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        for method in self.methods:
            context = build_schedule_context(runner)
            if method.is_update_due(context):
                broadcast_buffers(runner)
                method.update_state(context)

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for method in self.methods:
            if entries := method.save_artifacts(Path(runner.work_dir)):
                checkpoint["meta"].setdefault("advstyle", {}).update(entries)
