"""The version and the migrations of every stored format.

Increment a format's ``version`` whenever its contents change. If older contents are not compatible,
add a migration under the version that it reads.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError
from .renames import migrate_config, migrate_settings

Content = dict[str, Any]


@dataclass(frozen=True)
class Format:
    """One kind of stored file.

    Attributes:
        version: The version that this release writes.
        remedy: The suggested fix for a missing or corrupt file.
        migrations: Functions that convert the contents of a version to those of the next.
    """

    version: int
    remedy: str = "Run the command that wrote it again."
    migrations: Mapping[int, Callable[[Content], Content]] = field(default_factory=dict)

    def add_version(self, /, **content: object) -> Content:
        """Return ``content`` with this format's ``format_version`` as its first key."""
        return dict(format_version=self.version, **content)

    def migrate(self, content: Content, source: str | Path) -> Content:
        """Convert ``content`` to the current version.

        Raises:
            InputError: A newer release wrote ``source``.
        """
        stored_version = int(content.get("format_version", 1))
        if stored_version > self.version:
            raise InputError(f"{source} was written by a newer mmseg-advstyle. Upgrade to open it.")
        for version, migration in sorted(self.migrations.items()):
            if version >= stored_version:
                content = migration(content)
        return dict(content, format_version=self.version)

    def read_json(self, path: Path, required_key: str) -> Content:
        """Read a JSON file of this format, and convert it to the current version.

        Raises:
            InputError: The file is missing, damaged or newer, or lacks ``required_key``.
        """
        try:
            content = json.loads(path.read_bytes())
            _ = content["format_version"], content[required_key]
            return self.migrate(content, path)
        except InputError:
            raise
        except FileNotFoundError:
            raise InputError(f"There is no {path}. {self.remedy}") from None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged or has another format ({error!r}). {self.remedy}"
            ) from error


def _mark_record_partial(content: Content) -> Content:
    """Mark a run record of version 1, which omits most hooks and has no data fingerprint."""
    if not (training := content.get("training")):
        return content
    # Version 1 recorded this hook, which has no arguments, if it was among the `custom_hooks`.
    settings = {k: v for k, v in training.get("settings", {}).items() if v != "PoolHook"}
    return dict(content, training=dict(training, settings=settings, is_partial=True))


def _rename_record_settings(content: Content) -> Content:
    """Apply the rename table to a run record's settings."""
    if not (training := content.get("training")):
        return content
    settings = migrate_settings(training.get("settings", {}))
    return dict(content, training=dict(training, settings=settings))


def _rename_loop_settings(content: Content) -> Content:
    """Apply the rename table to the settings in a loop's state."""
    migrate_config(content["settings"])
    return content


_RECORD_MIGRATIONS = {1: _mark_record_partial, 2: _rename_record_settings}
_EVALUATE_REMEDY = "Train with validation, or test, to write it."
_COPY_REMEDY = "Copy or download it again."
_RESTORE_REMEDY = "Restore the loop's directory from a backup, or train a new loop."

# Tensor files hold their version in `meta["advstyle"]`, which is what their migrations receive.
CHECKPOINT = Format(4, _COPY_REMEDY, _RECORD_MIGRATIONS)
POOL = Format(1, _COPY_REMEDY)
SIGN_TENSORS = Format(2, _RESTORE_REMEDY)

REPORT = Format(4, _EVALUATE_REMEDY, _RECORD_MIGRATIONS)
REPORT_EXAMPLES = Format(1, _EVALUATE_REMEDY)
HISTORY = Format(1, "Only a training with validation writes it.")
ONNX_MODEL = Format(2, _COPY_REMEDY)  # version 1 had only `classes` and `palette`
AUDIT = Format(2)
BENCHMARK = Format(1)
SWEEP_STATE = Format(1, "Give another --work-dir.")
LOOP_STATE = Format(4, _RESTORE_REMEDY, {1: _rename_loop_settings})
SIGN_STAGE = Format(1, "Delete it, and the experiment repeats that stage.")
FRAME_MANIFEST = Format(1, "Delete it, and adapt again.")
MONITOR_CALIBRATION = Format(1, "Delete it, and monitor again with the source data.")
MONITOR_SUMMARY = Format(1)

# Caches need no migration: an entry of an earlier version is computed again.
PAIR_CACHE = Format(2)
CENTROID_CACHE = Format(1)
