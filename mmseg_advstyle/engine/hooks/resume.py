"""Checks that a resumed run continues the saved one, and restores its schedule."""

import warnings
from pathlib import Path
from typing import override

from mmengine.hooks import Hook
from mmengine.optim import OptimWrapperDict
from mmengine.registry import HOOKS
from mmengine.runner import Runner

from ...core.checkpoint import Checkpoint, read_checkpoint
from ...core.distributed import run_on_main_rank
from ...core.run_record import RunRecord
from ...core.settings import format_differences
from ...errors import InputError
from ..optimizers import match_state_layout
from ..runner_access import get_load_path, get_or_register_hook, is_resuming
from ..work_dir import list_checkpoints
from .run_record import RunRecordHook, build_run_record


@HOOKS.register_module()
class ResumeHook(Hook):
    """Rejects resuming with different settings, data or seed. The config's schedule applies."""

    @override
    def before_run(self, runner: Runner) -> None:
        get_or_register_hook(runner, RunRecordHook)
        if is_resuming(runner) and get_load_path(runner):
            run_on_main_rank(lambda: _check_not_initial_weights(runner))

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        checkpoint.get("meta", {}).pop("config", None)  # MMEngine would execute this text
        if is_resuming(runner):
            _check_same_run(runner, checkpoint)
            _replay_schedule(runner, checkpoint)

    @override
    def before_train(self, runner: Runner) -> None:
        wrapper = runner.optim_wrapper
        for child_wrapper in (
            wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]
        ):
            match_state_layout(child_wrapper.optimizer)


def _check_not_initial_weights(runner: Runner) -> None:
    """Refuse to resume the run whose weights initialized the one in the work directory."""
    source = get_load_path(runner)
    for latest_checkpoint in list_checkpoints(runner.work_dir)[-1:]:
        if latest_checkpoint.resolve() != Path(source).resolve():
            record = RunRecord.from_checkpoint(read_checkpoint(latest_checkpoint))
            if record and record.settings.get("load_from") == source:
                raise InputError(
                    f"load_from={source} holds the initial weights of the run in the work "
                    f"directory. To resume {latest_checkpoint}, add --cfg-options load_from=None."
                )


def _check_same_run(runner: Runner, checkpoint: Checkpoint) -> None:
    if not {"optimizer", "meta", "message_hub"} <= checkpoint.keys():
        raise InputError(
            "This checkpoint has no optimizer state, so it cannot be resumed. Omit --resume to "
            "start a new run from its weights."
        )
    meta, record = checkpoint["meta"], RunRecord.from_checkpoint(checkpoint)
    differences = record.diff(build_run_record(runner)) if record else {}
    seeds = meta.get("seed"), runner.cfg.get("randomness", {}).get("seed")
    if None not in seeds and seeds[0] != seeds[1]:
        differences["randomness.seed (--seed)"] = seeds
    if differences:
        raise InputError(
            "The run in this checkpoint had other settings or data:\n"
            f"{format_differences(differences)}\n"
            "Restore them, or omit --resume and give another --work-dir."
        )
    if meta["iter"] > runner.max_iters:
        raise InputError(
            f"The checkpoint is at iteration {meta['iter']}, but train_cfg ends the run after "
            f"{runner.max_iters}. Lengthen the run, or omit --resume and give another --work-dir."
        )


def _replay_schedule(runner: Runner, checkpoint: Checkpoint) -> None:
    """Advance the config's schedulers to the checkpoint. The saved ones have the old length."""
    schedulers = runner.param_schedulers or []
    if isinstance(schedulers, dict):
        schedulers = [scheduler for group in schedulers.values() for scheduler in group]
    if not schedulers or any(getattr(s, "need_val_args", False) for s in schedulers):
        return  # steps that depend on validation scores cannot be replayed
    meta = checkpoint["meta"]
    epoch_length = len(runner.train_dataloader) if meta["epoch"] else 0
    # A checkpoint at the last iteration of an epoch can precede that epoch's scheduler step.
    epoch_ends = {epoch_length * (epoch + 1) for epoch in range(meta["epoch"])}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the warning about a scheduler step before the optimizer's
        for iteration in range(1, meta["iter"] + 1):
            for by_epoch in (False, True) if iteration in epoch_ends else (False,):
                for scheduler in schedulers:
                    if scheduler.by_epoch == by_epoch:
                        scheduler.step()
    checkpoint.pop("param_schedulers", None)
    pairs = [(checkpoint["optimizer"], runner.optim_wrapper)]
    if isinstance(runner.optim_wrapper, OptimWrapperDict):
        pairs = [
            (checkpoint["optimizer"][k], child_wrapper)
            for k, child_wrapper in runner.optim_wrapper.items()
        ]
    for saved_state, wrapper in pairs:
        state = wrapper.state_dict()
        saved_state |= {k: state[k] for k in ("param_groups", "base_param_settings") if k in state}
