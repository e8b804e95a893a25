"""The description of a training run that its checkpoints and reports carry."""

import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path, PurePath
from typing import Any, Self

from . import formats
from .settings import (
    Differences,
    Settings,
    diff_settings,
    get_type_name,
    match_key,
    merge_batch_norm_types,
)

RESCHEDULED_KEY = "rescheduled_at"
"""The setting that holds the iteration at which a resumed run changed its schedule."""

UNKNOWN_SELECTION = "not recorded in the file"
"""How a report describes the choice of a checkpoint that has no metadata."""

# Hooks that check, log or save. Others opt out with the class attribute `is_recorded = False`.
_UNRECORDED_HOOK = re.compile(
    r"(\w*(Check|Checkpoint|Visualization)|Report|Resume|Output|PredictorEvaluation|Logger"
    r"|IterTimer|RuntimeInfo|TrainProgress|Timing|Profiler|EmptyCache|ParamScheduler"
    r"|DistSamplerSeed)Hook"
)
# Settings that do not change what is learned, or whose effect is a field of the record.
_UNRECORDED_KEYS = (
    *(f"train_dataloader.{name}" for name in ("batch_size", "num_workers", "persistent_workers")),
    *(f"train_dataloader.{name}" for name in ("pin_memory", "prefetch_factor", "timeout")),
    *(f"train_dataloader.dataset*.{name}" for name in ("data_root", "cache_dir", "memory_gib")),
    *(f"train_cfg.{name}" for name in ("type", "by_epoch", "max_iters", "max_epochs", "epochs")),
    *(f"train_cfg.{name}" for name in ("val_interval", "val_begin", "validations")),
    *("train_cfg.dynamic_intervals", "train_cfg.micro_batch", "data.data_root"),
)
_SCHEDULE_KEYS = ("param_scheduler", RESCHEDULED_KEY)
# The origin of the initial weights, and how a step is computed.
_RESUME_MUTABLE_KEYS = (
    *_SCHEDULE_KEYS,
    *("load_from", "model*.init_cfg", "model*.pretrained"),
    *(f"model.{name}" for name in ("precision", "channels_last", "winograd", "compiled")),
    *("model.backbone.tuned", "model.backbone.antialias"),
    *("train_cfg.cuda_graph", "train_cfg.device_transforms"),
    *("optim_wrapper.type", "optim_wrapper.loss_scale"),
)
# File paths, which may move. `data_fingerprint` and the sources' `label_map` cover their contents.
_DATA_PATH_KEYS = tuple(
    f"train_dataloader.dataset*.{name}"
    for name in (
        "label_map",
        "split_file",
        "exclude_file",
        "ann_file",
        "data_prefix",
        "images",
        "labels",
    )
)
# A partial record lacks these groups of settings entirely.
_OMITTED_GROUP = re.compile(
    r"(default_hooks\.[^.]+|train_cfg|randomness|model\.data_preprocessor"
    r"|.*\.(?:batch_size|num_workers|data_root|cache_dir))(?=\.|$)"
)
_HOOK_TYPE_KEY = re.compile(r"((?:default|custom)_hooks\.[^.]+)\.type")


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """What was trained, how and on which data.

    Attributes:
        name: The config's name, such as ``advstyle/deeplabv3plus_r50_gtav``.
        sources: The summary that each source data set provides, by domain name.
        sample_count: The number of training samples.
        data_fingerprint: A digest of the training images and labels, in order.
        max_iters: The length of the run.
        total_batch: Images in one update, over all processes and accumulated iterations.
        recipe_batch: The total batch that the config's learning rate is meant for.
        accumulation: Iterations in one update.
        processes: The number of ranks at the start of the run.
        process_batch: Images in one iteration of one process, if they were split.
        micro_batch: Images in one forward pass, if that is less than ``process_batch``.
        precision: The training precision at the start of the run.
        settings: The config's key paths that change what is learned, with their values.
        is_partial: Whether format version 1 wrote the record, which omits some settings.
    """

    name: str = ""
    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    sample_count: int | None = None
    data_fingerprint: str | None = None
    max_iters: int = 0
    total_batch: int | None = None
    recipe_batch: int | None = None
    accumulation: int = 1
    processes: int = 1
    process_batch: int | None = None
    micro_batch: int | None = None
    precision: str | None = None
    settings: Settings = field(default_factory=dict)
    is_partial: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "settings", select_recorded_settings(self.settings))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Read the ``training`` entry of a report."""
        return cls(**{f.name: content[f.name] for f in fields(cls) if f.name in content})

    @classmethod
    def from_checkpoint(cls, checkpoint: Mapping[str, Any]) -> Self | None:
        """Read the record in ``checkpoint``, or return ``None`` if it has none."""
        metadata = checkpoint.get("meta", {}).get("advstyle", {})
        # MMEngine's loaders have not migrated it.
        content = formats.CHECKPOINT.migrate(metadata, "The checkpoint").get("training")
        return cls.from_dict(content) if content else None

    def to_dict(self) -> dict[str, Any]:
        """Return the record as JSON values."""
        return asdict(self)

    def omits_key(self, key: str) -> bool:
        """Return whether the record is too old to have the value of the setting ``key``."""
        group = _OMITTED_GROUP.match(key) if self.is_partial else None
        return group is not None and not any(match_key(k, [group[0]]) for k in self.settings)

    def diff(self, current: Self) -> Differences:
        """Return the differences that prevent resuming this run as ``current``."""
        differences = {}
        settings = map(merge_batch_norm_types, (self.settings, current.settings))
        for key, (old, new) in diff_settings(*settings).items():
            if match_key(key, _RESUME_MUTABLE_KEYS) or self.omits_key(key):
                continue
            if match_key(key, _DATA_PATH_KEYS) and isinstance(old, str) and isinstance(new, str):
                has_same_name = PurePath(old).name == PurePath(new).name
                if self.data_fingerprint or has_same_name:
                    continue
            differences[key] = old, new
        # By index, since a source can be named after its directory.
        for (name, old_source), new_source in zip(self.sources.items(), current.sources.values()):
            for key, title in (("found", "size"), ("label_map", "label map fingerprint")):
                if key in old_source and old_source[key] != new_source.get(key):
                    differences[f"{title} of {name}"] = old_source[key], new_source.get(key)
        if self.data_fingerprint not in (None, current.data_fingerprint):
            differences["training images and labels"] = (
                f"{self.sample_count} samples with fingerprint {self.data_fingerprint}",
                f"{current.sample_count} with {current.data_fingerprint}",
            )
        if self.total_batch != current.total_batch:
            differences["total batch"] = self.total_batch, current.total_batch
        return differences

    def resume_as(self, current: Self, iteration: int) -> Self:
        """Return the record of this run once ``current`` has resumed it at ``iteration``."""
        settings = self.settings | {k: v for k, v in current.settings.items() if self.omits_key(k)}
        if (self.max_iters, self._get_schedule()) != (current.max_iters, current._get_schedule()):
            settings = {k: v for k, v in settings.items() if not match_key(k, _SCHEDULE_KEYS)}
            settings |= {**current._get_schedule(), RESCHEDULED_KEY: iteration}
        return replace(
            self,
            sources=current.sources,
            sample_count=current.sample_count,
            data_fingerprint=current.data_fingerprint,
            max_iters=current.max_iters,
            settings=settings,
            is_partial=False,
        )

    def _get_schedule(self) -> Settings:
        return {k: v for k, v in self.settings.items() if match_key(k, ["param_scheduler"])}

    def add_micro_batch(self, process_batch: int, micro_batch: int) -> Self:
        """Return the record with the smallest micro-batch that the run has used."""
        if micro_batch >= min(process_batch, self.micro_batch or process_batch):
            return self
        return replace(self, process_batch=process_batch, micro_batch=micro_batch)

    def describe_selection(self, selection: str) -> str:
        """Return the rule that chose a checkpoint, given the ``selection`` stored with it.

        Under early stopping, a validation score decides which checkpoint is the last.
        """
        monitors = [
            str(self.settings.get(f"{hook}.monitor", "a validation score"))
            for hook, type_name in _list_hooks(self.settings).items()
            if "EarlyStop" in type_name
        ]
        if monitors and selection == "last":
            return f"early stopping on {', '.join(monitors)}, which has seen the targets"
        return selection


def get_run_name(config_path: str | None) -> str:
    """Return the path below ``configs`` without its suffix, or else the file's stem."""
    parts = Path(config_path or "run").absolute().with_suffix("").parts
    depth = parts[::-1].index("configs") if "configs" in parts[:-1] else 1
    return "/".join(parts[-depth:])


def select_recorded_settings(settings: Settings, excluded_hooks: Collection[str] = ()) -> Settings:
    """Return the ``settings`` that can change what a run learns, except of ``excluded_hooks``."""
    hooks = [
        hook
        for hook, name in _list_hooks(settings).items()
        if name in excluded_hooks or _UNRECORDED_HOOK.fullmatch(name)
    ]
    excluded = (*_UNRECORDED_KEYS, *hooks)
    return {key: value for key, value in settings.items() if not match_key(key, excluded)}


def _list_hooks(settings: Settings) -> dict[str, str]:
    """Return the type name of each hook, by its key path."""
    return {
        match[1]: get_type_name(value)
        for key, value in settings.items()
        if (match := _HOOK_TYPE_KEY.fullmatch(key))
    }
