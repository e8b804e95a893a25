"""Checkpoints that remain valid after SIGKILL, a full disk or a divergence."""

import hashlib
import math
import pickle
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, override, runtime_checkable

import numpy as np
import torch
from mmengine.dist import is_main_process, master_only
from mmengine.fileio import LocalBackend, register_backend
from mmengine.hooks import EarlyStoppingHook, Hook
from mmengine.registry import HOOKS
from mmengine.runner import EpochBasedTrainLoop, Runner

from ...core.checkpoint import Checkpoint, has_format_version, read_checkpoint, write_checkpoint
from ...core.distributed import run_on_main_rank
from ...core.filesystem import write_bytes
from ...core.run_record import UNKNOWN_SELECTION
from ...core.settings import diff_settings, format_differences
from ...errors import InputError, WriteError
from ..batch_plan import get_accumulation
from ..metric_keys import list_metric_keys, resolve_metric_key
from ..runner_access import broadcast_buffers, get_or_register_hook, list_hooks, unwrap_model
from ..work_dir import (
    LAST_CHECKPOINT_FILENAME,
    archive_replaced_run,
    build_divergence_error,
    list_checkpoints,
)
from .run_record import RunRecordHook, compute_data_fingerprint

# Entries of the message hub, which checkpoints include.
_EARLY_STOPPING_KEY = "early_stopping"
_SAVED_FILES_KEY = "saved_checkpoints"
_CRITERION_KEY = "best_criterion"

_BACKEND_NAME = "advstyle-atomic"
_SAVE_BEST_KEY = "default_hooks.checkpoint.save_best"
_GREATER_KEYS = ("acc", "top", "AR@", "auc", "precision", "mAP", "mDice", "mIoU")

type Names = str | Sequence[str] | None


@register_backend(_BACKEND_NAME)
class AtomicBackend(LocalBackend):
    """The local file system, with atomic writes."""

    @override
    def put(self, obj: bytes, filepath: str | Path) -> None:
        try:
            write_bytes(filepath, obj)
        except WriteError as error:
            raise WriteError(
                f"{error} Earlier checkpoints are intact. Fix the cause, then rerun with --resume."
            ) from error


@runtime_checkable
class DeferredLossCheck(Protocol):
    """A training loop that reads its losses only periodically."""

    def check_finite(self) -> None:
        """Raise an ``InputError`` on all ranks if any loss so far was not finite."""


@HOOKS.register_module()
class AtomicCheckpointHook(Hook):
    """Saves checkpoints in the work directory, with the arguments of MMEngine's hook.

    - Files are written atomically, and contain only tensors and built-in types.
    - Only this run's files are deleted, and only after their successor is complete.
    - A loss or weight that is not finite stops the run before anything is saved.
    - Each validation is preceded by a save, which includes the state of ``EarlyStoppingHook``.
    - Unless the run resumes from the newest checkpoint, earlier files move to ``previous/``.

    Args:
        interval: The period of saving. If it is not positive, there are no periodic saves.
        by_epoch: Whether ``interval``, ``save_begin`` and file names count epochs.
        save_begin: The first step that is saved periodically.
        save_last: Whether to save at the end of the run.
        save_optimizer: Whether to include the optimizer state, which resuming needs.
        save_param_scheduler: Whether to include the scheduler state.
        max_keep_ckpts: How many of the newest checkpoints to keep. If it is not positive, all.
        save_best: The metric keys for which to keep the best checkpoint, or ``"auto"``. See
            :func:`resolve_metric_key`.
        rule: ``"greater"`` or ``"less"``, for all keys or for each. By default it is inferred.
        greater_keys: Substrings of the keys for which ``"greater"`` is inferred.
        less_keys: Substrings of the keys for which ``"less"`` is inferred.
        published_keys: The entries to copy from the last and the best checkpoints into
            ``<name>-<hash>.pth`` at the end of the run.
        selection: How reports describe the choice of ``save_best``. By default they say that it
            has seen the targets.
    """

    priority = "VERY_LOW"

    def __init__(
        self,
        *,
        interval: int = -1,
        by_epoch: bool = False,
        save_begin: int = 0,
        save_last: bool = True,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        max_keep_ckpts: int = -1,
        save_best: Names = None,
        rule: Names = None,
        greater_keys: Names = None,
        less_keys: Names = None,
        published_keys: Names = None,
        selection: str | None = None,
        **unsupported: object,
    ) -> None:
        if unsupported:
            raise InputError(
                f"AtomicCheckpointHook has no argument {', '.join(unsupported)}. It always saves "
                "under standard names in the work directory, which --work-dir sets."
            )
        self.interval, self.by_epoch, self.save_begin = interval, by_epoch, save_begin
        self.save_last, self.max_keep_ckpts = save_last, max_keep_ckpts
        self.save_optimizer, self.save_param_scheduler = save_optimizer, save_param_scheduler
        self.save_best, self.published_keys = _to_list(save_best), _to_list(published_keys)
        self.selection = selection
        self._key_patterns = dict(
            greater=_to_list(greater_keys or _GREATER_KEYS), less=_to_list(less_keys or "loss")
        )
        rules = _to_list(rule)
        self._rules = rules * len(self.save_best) if len(rules) == 1 else rules
        if rules and (set(rules) - {"greater", "less"} or len(self._rules) != len(self.save_best)):
            raise InputError(
                "default_hooks.checkpoint.rule must be 'greater' or 'less', once or for each key "
                f"of save_best={save_best!r}, got {rule!r}."
            )
        self._unit = "epoch" if by_epoch else "iter"
        self._saved_iteration: int | None = None  # None outside training
        self._last_path: Path | None = None

    @override
    def before_run(self, runner: Runner) -> None:
        get_or_register_hook(runner, RunRecordHook)  # it adds the record to each checkpoint

    @override
    def before_train(self, runner: Runner) -> None:
        self._check_intervals(runner)
        self._check_criterion(runner)
        hub = runner.message_hub
        states = hub.get_info(_EARLY_STOPPING_KEY) or ()
        for hook, state in zip(list_hooks(runner, EarlyStoppingHook), states):
            hook.wait_count, hook.best_score = state
        archive_replaced_run(runner)
        # Earlier releases stored no list, so there the file name pattern is used.
        names = hub.get_info(_SAVED_FILES_KEY)
        hub.update_info(
            _SAVED_FILES_KEY,
            run_on_main_rank(
                lambda: [
                    path.name
                    for path in list_checkpoints(runner.work_dir)
                    if (path.name in names if names else path.name.startswith(self._unit))
                    and has_format_version(path)
                ]
            ),
        )
        self._saved_iteration = runner.iter

    @override
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if outputs and not math.isfinite(outputs.get("loss", 0)):
            raise build_divergence_error("The loss is", runner.iter + 1, runner.work_dir)
        is_due = self.every_n_train_iters(runner, self.interval, self.save_begin)
        if not self.by_epoch and (is_due or (self.save_last and self.is_last_train_iter(runner))):
            self._save_last(runner, runner.epoch, runner.iter + 1)

    @override
    def after_train_epoch(self, runner: Runner) -> None:
        is_due = self.every_n_epochs(runner, self.interval, self.save_begin)
        if self.by_epoch and (is_due or (self.save_last and self.is_last_train_epoch(runner))):
            self._save_last(runner, runner.epoch + 1, runner.iter)

    @override
    def before_val(self, runner: Runner) -> None:
        self.save_now(runner)

    @override
    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, float] | None = None) -> None:
        if not metrics or self._saved_iteration is None:
            return
        hub, superseded_paths = runner.message_hub, []
        for index, (label, key, rule) in enumerate(self._list_criteria(metrics)):
            score_key, path_key = self._list_best_entries()[index]
            sign = 1 if rule == "greater" else -1
            if not sign * metrics[key] > sign * hub.get_info(score_key, -sign * math.inf):
                continue
            name = self._format_name(runner.epoch, runner.iter)
            path = Path(runner.work_dir, f"best_{label}_{name}".replace("/", "_"))
            # By name, since the work directory may have moved.
            superseded_paths.append(path.parent / Path(hub.get_info(path_key) or path).name)
            hub.update_info_dict({score_key: metrics[key], path_key: str(path)})
            selection = self.selection or f"best by {label}, which has seen the targets"
            meta = dict(epoch=runner.epoch, iter=runner.iter, advstyle=dict(selection=selection))
            _write_runner_state(runner, path, meta, False, False)
        if superseded_paths and self._last_path:
            self._save_last(runner, runner.epoch, runner.iter)  # so that it has the new scores
        if is_main_process():
            for path in set(superseded_paths) - set(self._list_best_paths(runner)):
                path.unlink(missing_ok=True)

    @override
    def after_train(self, runner: Runner) -> None:
        self._saved_iteration = None
        last_paths = [self._last_path] if self.save_last and self._last_path else []
        for path in (*last_paths, *self._list_best_paths(runner)) if self.published_keys else ():
            self._publish_checkpoint(path)

    @override
    def before_save_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}  # pickled objects; the log files hold the same history
        if hooks := list_hooks(runner, EarlyStoppingHook):
            hub["runtime_info"][_EARLY_STOPPING_KEY] = [(h.wait_count, h.best_score) for h in hooks]
        hub["resumed_keys"] = dict.fromkeys(hub["runtime_info"], True)
        for key in checkpoint.keys() - {"state_dict"}:
            checkpoint[key] = to_builtin_types(checkpoint[key])

    def save_now(self, runner: Runner, *, resumable: bool = False) -> None:
        """Write a checkpoint, unless the state after ``runner.iter`` iterations is saved already.

        Call it on all ranks, between two iterations. With ``resumable``, the checkpoint has the
        optimizer state regardless of ``save_optimizer``.
        """
        lacks_optimizer = resumable and not self.save_optimizer
        if self._saved_iteration is not None and (
            self._saved_iteration != runner.iter or lacks_optimizer
        ):
            self._save_last(runner, runner.epoch, runner.iter, resumable)

    def _save_last(
        self, runner: Runner, epoch: int, iteration: int, resumable: bool = False
    ) -> None:
        if isinstance(runner.train_loop, DeferredLossCheck):
            runner.train_loop.check_finite()
        state = unwrap_model(runner).state_dict().values()
        if not torch.stack([value.isfinite().all() for value in state]).all():
            raise build_divergence_error("The weights are", iteration, runner.work_dir)
        broadcast_buffers(runner)
        path = Path(runner.work_dir, self._format_name(epoch, iteration))
        runner.logger.info(f"Saving checkpoint {path}")
        # The stored list includes the files deleted below, in case the process is killed first.
        names = list(dict.fromkeys([*runner.message_hub.get_info(_SAVED_FILES_KEY), path.name]))
        runner.message_hub.update_info(_SAVED_FILES_KEY, names)
        meta = dict(epoch=epoch, iter=iteration)
        save_optimizer = self.save_optimizer or resumable
        _write_runner_state(runner, path, meta, save_optimizer, self.save_param_scheduler)
        self._saved_iteration, self._last_path = iteration, path
        if is_main_process():
            AtomicBackend().put(bytes(path), path.with_name(LAST_CHECKPOINT_FILENAME))
            while 0 < self.max_keep_ckpts < len(names):
                path.with_name(names.pop(0)).unlink(missing_ok=True)

    @master_only
    def _publish_checkpoint(self, path: Path) -> None:
        content = {k: v for k, v in read_checkpoint(path).items() if k in self.published_keys}
        content.setdefault("meta", dict(advstyle=dict(selection=UNKNOWN_SELECTION)))
        digest = hashlib.sha256(pickle.dumps(content)).hexdigest()
        write_checkpoint(path.with_stem(f"{path.stem}-{digest[:8]}"), content)

    def _format_name(self, epoch: int, iteration: int) -> str:
        return f"{self._unit}_{epoch if self.by_epoch else iteration}.pth"

    def _list_best_entries(self) -> list[tuple[str, str]]:
        """List the hub keys of each best score and its path, as MMEngine's hook names them."""
        suffixes = [f"_{key}" if len(self.save_best) > 1 else "" for key in self.save_best]
        return [(f"best_score{suffix}", f"best_ckpt{suffix}") for suffix in suffixes]

    def _list_best_paths(self, runner: Runner) -> list[Path]:
        paths = [runner.message_hub.get_info(key) for _, key in self._list_best_entries()]
        return [Path(runner.work_dir, Path(path).name) for path in paths if path]

    def _list_criteria(self, available: Collection[str]) -> list[tuple[str, str, str]]:
        """List the label, the key in ``available`` and the rule of each entry of ``save_best``."""
        criteria = []
        for index, label in enumerate(self.save_best):
            if label == "auto":
                label = next((k for k in available if "/mean/" in f"/{k}"), next(iter(available)))
            key = resolve_metric_key(label, available, _SAVE_BEST_KEY)
            criteria.append(
                (label, key, self._rules[index] if self._rules else self._infer_rule(key))
            )
        return criteria

    def _infer_rule(self, key: str) -> str:
        for rule, patterns in self._key_patterns.items():
            if any(pattern.lower() in key.lower() for pattern in patterns):
                return rule
        raise InputError(f"{_SAVE_BEST_KEY}={key!r} needs rule='greater' or rule='less'.")

    def _check_criterion(self, runner: Runner) -> None:
        """Raise an ``InputError`` if the resumed best score was computed by another criterion."""
        if not (self.save_best and runner.val_loop):
            return
        hub, keys = runner.message_hub, list_metric_keys(runner)
        criteria = self._list_criteria(keys) if keys else []
        current = {
            "save_best": [key for _, key, _ in criteria] or self.save_best,
            "rule": [rule for *_, rule in criteria] or self._rules,
            "validation metrics": sorted(keys),
            "validation data": compute_data_fingerprint(runner.val_dataloader.dataset, sort=True),
        }
        stored = hub.get_info(_CRITERION_KEY, current)
        differences = diff_settings(stored, current)
        # Earlier releases stored no criterion, but the file name has the key.
        for path, (label, *_) in zip(self._list_best_paths(runner), criteria):
            prefix = f"best_{label}_".replace("/", "_")
            if stored is current and not path.name.startswith(prefix):
                differences["save_best"] = path.name, label
        if differences and any(key.startswith("best_score") for key in hub.runtime_info):
            raise InputError(
                "The best checkpoint of the resumed run was chosen by another criterion:\n"
                f"{format_differences(differences)}\n"
                f"Restore it, or set {_SAVE_BEST_KEY}=None."
            )
        hub.update_info(_CRITERION_KEY, current)

    def _check_intervals(self, runner: Runner) -> None:
        loop = runner.train_loop
        counts_epochs = isinstance(loop, EpochBasedTrainLoop)
        if self.by_epoch and not counts_epochs:
            raise InputError(
                "default_hooks.checkpoint.by_epoch=True would save only at the end, since the loop "
                "counts iterations. Set by_epoch=False, and give the interval in iterations."
            )
        iterations_per_unit = len(loop.dataloader) if counts_epochs else 1
        intervals = (
            self.interval * (iterations_per_unit if self.by_epoch else 1),
            loop.val_interval * iterations_per_unit if runner.val_loop else 0,
        )
        accumulation_steps = get_accumulation(runner.cfg)
        if any(
            0 < interval < runner.max_iters and interval % accumulation_steps
            for interval in intervals
        ):
            raise InputError(
                f"A checkpoint within {accumulation_steps} accumulated steps would lose their "
                "gradients. Make the checkpoint interval and train_cfg.val_interval multiples of "
                f"{accumulation_steps} iterations."
            )


def to_builtin_types(value: object) -> object:
    """Convert ``value`` to the types that ``torch.load(weights_only=True)`` accepts."""
    if isinstance(value, Mapping):
        return {key: to_builtin_types(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(to_builtin_types, value))
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if value is None or type(value) in (bool, int, float, str) or torch.is_tensor(value):
        return value
    return str(value)


def _to_list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _write_runner_state(
    runner: Runner, path: Path, meta: dict[str, Any], save_optimizer: bool, save_schedulers: bool
) -> None:
    runner.save_checkpoint(
        str(path.parent),
        path.name,
        save_optimizer=save_optimizer,
        save_param_scheduler=save_schedulers and runner.param_schedulers is not None,
        meta=meta,
        backend_args=dict(backend=_BACKEND_NAME),
    )
