"""Stock MMEngine settings: converted to equivalents that resume exactly, or rejected."""

from typing import Any

from mmengine.config import Config
from mmengine.hooks import CheckpointHook, EarlyStoppingHook
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner

from ..data.multi_domain import convert_concat_dataset
from ..errors import InputError
from .epoch_loop import ResumableEpochTrainLoop
from .hooks.checkpoint import AtomicCheckpointHook
from .loop import ResumableTrainLoop
from .metric_keys import list_metric_keys, resolve_metric_key

_LOOPS = {
    IterBasedTrainLoop.__name__: ResumableTrainLoop.__name__,
    EpochBasedTrainLoop.__name__: ResumableEpochTrainLoop.__name__,
}


def convert_stock_settings(cfg: Config) -> None:
    """Replace the stock loop, checkpoint hook and ``ConcatDataset`` in ``cfg`` by equivalents."""
    for name in ("train", "val", "test"):
        if (loader := cfg.get(f"{name}_dataloader")) and isinstance(loader.get("dataset"), dict):
            loader["dataset"] = convert_concat_dataset(loader["dataset"])
    loop, loader = cfg.get("train_cfg"), cfg.get("train_dataloader")
    if loop and loader and not loader.get("batch_sampler"):
        if "type" not in loop and "by_epoch" in loop:
            loop["type"] = "EpochBasedTrainLoop" if loop.pop("by_epoch") else "IterBasedTrainLoop"
        if loop.get("type") in _LOOPS:
            loop["type"] = _LOOPS[loop["type"]]
    hooks = cfg.get("default_hooks") or {}
    # A config without the start-up check keeps its stock hook, with options such as `out_dir`.
    if hooks.get("data_check") and (hooks.get("checkpoint") or {}).get("type") == "CheckpointHook":
        hooks["checkpoint"]["type"] = "AtomicCheckpointHook"
        hooks["checkpoint"].setdefault("by_epoch", isinstance(loop, dict) and "max_epochs" in loop)


def check_stock_settings(runner: Runner) -> None:
    """Reject settings that would fail later, have no effect, or make resuming inexact."""
    if type(runner.train_loop) in (IterBasedTrainLoop, EpochBasedTrainLoop):
        name = type(runner.train_loop).__name__
        raise InputError(
            f"{name} neither resumes exactly nor derives the recipe's batch. Set "
            f"train_cfg.type={_LOOPS[name]!r}, which takes the same arguments."
        )
    _check_schedulers(runner)
    keys = list_metric_keys(runner)
    for hook in runner.hooks:
        if type(hook) is CheckpointHook:
            raise InputError(
                "CheckpointHook does not write atomically. Set default_hooks.checkpoint.type="
                f"{AtomicCheckpointHook.__name__!r}, which takes the same arguments."
            )
        if isinstance(hook, EarlyStoppingHook) and keys:
            hook.monitor = resolve_metric_key(hook.monitor, keys, "EarlyStoppingHook.monitor")


def _list_scheduler_configs(config: dict[str, Any] | list[Any] | None) -> list[dict[str, Any]]:
    """Flatten ``param_scheduler``, which may hold a list for each of several optimizers."""
    if isinstance(config, dict):
        return [config] if "type" in config else _list_scheduler_configs(list(config.values()))
    return [
        entry for nested_config in config or () for entry in _list_scheduler_configs(nested_config)
    ]


def _check_schedulers(runner: Runner) -> None:
    for config in _list_scheduler_configs(runner.cfg.get("param_scheduler")):
        name = config["type"]
        if "ReduceOnPlateau" in str(name):
            raise InputError(
                f"param_scheduler: {name} would step twice on the validation that a resumed run "
                "repeats. Use a fixed schedule, such as PolyLR."
            )
        is_converted = config.get("convert_to_iter_based") and "end" in config
        counts_epochs = config.get("by_epoch", True) and not is_converted
        if counts_epochs and isinstance(runner.train_loop, IterBasedTrainLoop):
            raise InputError(
                f"param_scheduler: {name} has by_epoch=True, but the loop counts iterations, so "
                "the schedule would not advance. Set by_epoch=False, or give `end` in epochs with "
                "convert_to_iter_based=True."
            )
