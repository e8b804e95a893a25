"""The runs of a sweep, and the files by which a later sweep recognizes them."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS

from ..core import formats
from ..core.config import use_default_scope
from ..core.filesystem import compute_digest, write_json
from ..core.settings import Settings, diff_settings, flatten_settings, format_differences, match_key
from ..engine.hooks.run_record import compute_data_fingerprint
from ..engine.protocols import get_dataset_config, is_validated_on_source, validate_on_source
from ..engine.work_dir import list_checkpoints
from ..errors import InputError
from ..reports.schema import REPORT_FILENAME

STATE_FILENAME = "sweep.json"
TARGET_DATA_KEY = "target data"

# Settings that change neither the weights nor the scores.
_IGNORED_KEYS = (
    *("work_dir", "launcher", "resume", "custom_imports_path", "visualizer", "log_*"),
    *("default_hooks.logger", "default_hooks.checkpoint.max_keep_ckpts"),
    *(f"*_dataloader.{name}" for name in ("num_workers", "persistent_workers", "pin_memory")),
    *(f"*_dataloader.dataset*.{name}" for name in ("cache_dir", "memory_gib")),
)
_EVALUATION_KEYS = ("val_*", "test_*", "tta_*", TARGET_DATA_KEY)


@dataclass(frozen=True)
class SweepRun:
    """One training.

    Attributes:
        title: Its name in messages.
        directory: Its work directory.
        arguments: The other arguments of ``train``.
        settings: Everything that determines its result.
    """

    title: str
    directory: Path
    arguments: dict[str, Any]
    settings: Settings

    def check_finished(self) -> bool:
        """Return whether the directory has this run's report, and training has ended.

        Raises:
            InputError: The directory has the checkpoints or the report of another run.
        """
        report_path, state_path = self.directory / REPORT_FILENAME, self.directory / STATE_FILENAME
        if not report_path.exists() and not list_checkpoints(self.directory):
            return False
        if not state_path.exists():
            raise InputError(
                f"{self.directory} has a run that no sweep started. Give another --work-dir."
            )
        state = formats.SWEEP_STATE.read_json(state_path, "settings")
        differences = diff_settings(state["settings"], self.settings)
        # Resuming evaluates the weights again, but cannot undo a choice made on the old targets.
        uses_targets = any("EarlyStop" in str(value) for value in self.settings.values())
        if uses_targets or not list_checkpoints(self.directory):
            conflicts = differences
        else:
            conflicts = {k: v for k, v in differences.items() if not match_key(k, _EVALUATION_KEYS)}
        if conflicts:
            raise InputError(
                f"The run in {self.directory} had other settings or data:\n"
                f"{format_differences(conflicts)}\n"
                "Restore them, give another --work-dir, or remove that directory."
            )
        # A later `test` in the directory replaces the report.
        is_intact = report_path.exists() and state["report_digest"] == compute_digest(report_path)
        return is_intact and not differences

    def write_state(self, *, is_finished: bool) -> None:
        """Store the settings, and the digest of a finished run's report."""
        digest = compute_digest(self.directory / REPORT_FILENAME) if is_finished else None
        content = formats.SWEEP_STATE.add_version(settings=self.settings, report_digest=digest)
        write_json(self.directory / STATE_FILENAME, content)


class SettingsCollector:
    """Describes configs with their data, reading each distinct data set once."""

    def __init__(self) -> None:
        self._fingerprints: dict[str, str | None] = {}

    def collect_settings(self, cfg: Config, select: str) -> Settings:
        """Return the settings of ``cfg``, and the digests of the data and weights that it reads."""
        cfg, target_split = copy.deepcopy(cfg), "val"
        if select == "source" or is_validated_on_source(cfg):
            validate_on_source(cfg)
            target_split = "test"
        if not get_dataset_config(cfg, target_split):
            raise InputError(f"{cfg.filename} has no {target_split}_dataloader to score. Add one.")
        digests = {
            "training data": self._get_fingerprint(cfg, "train"),
            TARGET_DATA_KEY: self._get_fingerprint(cfg, target_split),
        }
        # Data with a fingerprint may move.
        ignored_keys = [*_IGNORED_KEYS, *(["*.data_root"] if all(digests.values()) else [])]
        if (weights_path := Path(cfg.get("load_from") or "")).is_file():
            digests["load_from's digest"] = compute_digest(weights_path)
        settings = flatten_settings(cfg.to_dict())
        return {k: v for k, v in settings.items() if not match_key(k, ignored_keys)} | digests

    def _get_fingerprint(self, cfg: Config, split: str) -> str | None:
        dataset_cfg = get_dataset_config(cfg, split)
        key = json.dumps([split, dataset_cfg], default=str)
        if key not in self._fingerprints:
            with use_default_scope(cfg):
                dataset = DATASETS.build(dataset_cfg)
            fingerprint = compute_data_fingerprint(dataset, sort=split != "train")
            summaries = getattr(dataset, "metainfo", {}).get("domains", {}).values()
            label_maps = [str(item["label_map"]) for item in summaries if "label_map" in item]
            self._fingerprints[key] = fingerprint and "+".join([fingerprint, *label_maps])
        return self._fingerprints[key]
