"""The files of a run in its work directory."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from mmengine.config import Config
from mmengine.dist import barrier
from mmengine.runner import Runner

from ..core.checkpoint import SAFE_SCHEME, has_format_version
from ..core.distributed import run_on_main_rank
from ..core.filesystem import write_text
from ..core.outputs import archive_paths, is_recorded_output, record_output
from ..core.settings import flatten_settings
from ..errors import InputError
from ..reports.html import HTML_FILENAME
from ..reports.schema import EXAMPLES_FILENAME, HISTORY_FILENAME, REPORT_FILENAME
from .runner_access import get_load_path

LAST_CHECKPOINT_FILENAME = "last_checkpoint"
LOGGED_CONFIG = "vis_data/config.py"
"""The copy of the config in each log directory."""

# The HTML file is identified by its JSON report, so it is archived first.
_REPORT_FILENAMES = (HTML_FILENAME, EXAMPLES_FILENAME, REPORT_FILENAME)
_INPUT_SECTIONS = ("load_from", "model", "default_hooks", "custom_hooks")
# The regex group is the sort key.
_CHECKPOINT_NAME = r"(?:iter|epoch)_(\d+)\.pth"
_BEST_CHECKPOINT_NAME = rf"(?s)best_.*_{_CHECKPOINT_NAME}"
# Published copies, and the artifacts of a method that its checkpoints name.
_AUXILIARY_NAME = r"(?s).*(?:(?:iter|epoch)_\d+-[0-9a-f]{8}|_[0-9a-f]{12})()\.pth"


def list_checkpoints(directory: str | Path) -> list[Path]:
    """List the ``iter_<n>.pth`` and ``epoch_<n>.pth`` files in ``directory``, oldest first."""
    return _list_tensor_files(directory, _CHECKPOINT_NAME)


def find_best_checkpoint(directory: str | Path) -> Path:
    """Return the newest file that ``save_best`` wrote. SIGKILL can leave an older one too."""
    for path in reversed(_list_tensor_files(directory, _BEST_CHECKPOINT_NAME)):
        if has_format_version(path):
            return path
    raise InputError(f"{directory} lacks this run's best checkpoint. Test it at its current path.")


def _list_tensor_files(directory: str | Path, pattern: str) -> list[Path]:
    matches = {path: re.fullmatch(pattern, path.name) for path in Path(directory).glob("*.pth")}
    steps = {path: int(match[1] or 0) for path, match in matches.items() if match}
    return sorted(steps, key=lambda path: (steps[path], path))


def build_divergence_error(subject: str, iteration: int, work_dir: str | Path) -> InputError:
    """Build the error for a diverged run, naming the newest checkpoint in ``work_dir``.

    Args:
        subject: The start of the message, such as ``"The loss is"``.
        iteration: The iteration at which the value was not finite, counted from 1.
        work_dir: The run's work directory.
    """
    checkpoint_paths = list_checkpoints(work_dir)
    checkpoint = (
        f"The last good checkpoint is {checkpoint_paths[-1]}."
        if checkpoint_paths
        else "Nothing was saved."
    )
    return InputError(
        f"{subject} not finite at iteration {iteration}. {checkpoint} Lower the learning rate, "
        "or train without --amp."
    )


def check_work_directory(directory: Path) -> None:
    """Reject a directory in which a user's file has a name that any run can write."""
    for name in (*_REPORT_FILENAMES, HISTORY_FILENAME):
        versioned_path = directory / (REPORT_FILENAME if name == HTML_FILENAME else name)
        if (directory / name).exists() and not _is_versioned_json(versioned_path):
            raise _build_foreign_file_error(directory / name)
    pointer_path = directory / LAST_CHECKPOINT_FILENAME
    if pointer_path.is_file() and not pointer_path.read_bytes().strip().endswith(b".pth"):
        raise _build_foreign_file_error(pointer_path)


def _build_foreign_file_error(path: Path) -> InputError:
    return InputError(
        f"{path} was not written by a run of advstyle, which uses that name for its outputs. "
        "Move it, or give another --work-dir."
    )


def _is_versioned_json(path: Path) -> bool:
    with suppress(OSError, ValueError):
        content = json.loads(path.read_bytes())
        return isinstance(content, dict) and "format_version" in content
    return False


def archive_report(directory: Path, name: str | None = None) -> None:
    """Move an earlier report, if there is one, to ``previous/<name>``."""
    paths = [directory / filename for filename in _REPORT_FILENAMES]
    archive_paths(directory, [path for path in paths if path.exists()], name)


def archive_previous_run(directory: Path, name: str | None = None) -> None:
    """Move an earlier run's checkpoints and reports, if there are any, to ``previous/<name>``."""
    if archive := archive_paths(directory, _list_run_files(directory), name):
        (archive / LAST_CHECKPOINT_FILENAME).unlink(missing_ok=True)  # it holds the old path


def _list_run_files(directory: Path) -> list[Path]:
    names = (*_REPORT_FILENAMES, HISTORY_FILENAME, LAST_CHECKPOINT_FILENAME)
    # In this order, SIGKILL during archiving leaves the run resumable, or no checkpoint.
    tensor_paths = [
        path
        for pattern in (_BEST_CHECKPOINT_NAME, _CHECKPOINT_NAME, _AUXILIARY_NAME)
        for path in _list_tensor_files(directory, pattern)
        if has_format_version(path)
    ]
    return [directory / name for name in names if (directory / name).exists()] + tensor_paths


def archive_replaced_run(runner: Runner) -> None:
    """Archive the run in the work directory, unless ``runner`` resumes its newest checkpoint.

    Call it on all ranks, after the checkpoint has been loaded.

    Raises:
        InputError: A user's file is named like a checkpoint, or the config reads a file that would
            move, so that its path would then denote the new run's weights.
    """

    def archive_run() -> None:
        directory, source = Path(runner.work_dir), get_load_path(runner)
        checkpoints = list_checkpoints(directory)
        latest_paths = [path.resolve() for path in checkpoints[-1:]]
        if runner.iter and (not source or Path(source).resolve() in latest_paths):
            return
        run_files = _list_run_files(directory)
        for path in checkpoints + _list_tensor_files(directory, _BEST_CHECKPOINT_NAME):
            if path not in run_files:
                raise _build_foreign_file_error(path)
        if not runner.iter:
            _check_inputs_remain(runner.cfg, run_files)
        archive_previous_run(directory, runner.timestamp)

    barrier()  # every rank has read its checkpoint
    run_on_main_rank(archive_run)


def _check_inputs_remain(cfg: Config, archived_paths: list[Path]) -> None:
    locations = {path.resolve() for path in archived_paths}
    for key, value in flatten_settings({name: cfg.get(name) for name in _INPUT_SECTIONS}).items():
        path = Path(str(value).removeprefix(SAFE_SCHEME))
        if path.suffix == ".pth" and path.expanduser().resolve() in locations:
            raise InputError(
                f"{key}={path} belongs to the run in the work directory, which this run would "
                "replace. Give another --work-dir, or copy the file out of it first."
            )


def save_training_config(cfg: Config, directory: Path, timestamp: str) -> None:
    """Save ``cfg`` under its file name, unless an input or a user's file has that name.

    The configs that earlier runs saved move to ``previous/<timestamp>``.
    """
    path, text = directory / Path(cfg.filename or f"{timestamp}.py").name, cfg.dump()
    if path.is_file() and path.read_bytes() == text.encode():
        return
    # MMEngine starts the text of the config and of each of its bases with the file's path.
    inputs = {os.path.realpath(line) for line in cfg.text.split("\n") if os.path.isabs(line)}
    earlier_configs = [config for config in directory.glob("*.py") if is_recorded_output(config)]
    if path not in earlier_configs and (is_recorded_output(path) or _has_logged_copy(path)):
        earlier_configs.append(path)
    archive_paths(
        directory, [p for p in earlier_configs if os.path.realpath(p) not in inputs], timestamp
    )
    if os.path.lexists(path):
        logged_path = directory / timestamp / LOGGED_CONFIG
        print(f"Kept {path} as it is. The config of this run is {logged_path}", file=sys.stderr)
        return
    write_text(path, text)
    record_output(path)


def _has_logged_copy(path: Path) -> bool:
    """Return whether MMEngine saved ``path``, as it does in its tools and earlier releases."""
    copies = path.parent.glob(f"*/{LOGGED_CONFIG}")
    return path.is_file() and any(copy.read_bytes() == path.read_bytes() for copy in copies)
