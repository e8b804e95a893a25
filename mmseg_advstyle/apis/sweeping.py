"""Training several configs with several seeds, and tabulating their scores."""

import copy
import hashlib
import os
import pickle
import re
import signal
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from mmengine.config import Config
from tqdm import tqdm

from ..core.config import ConfigLike
from ..core.locks import lock_directory
from ..core.processes import ProcessGroup, list_device_environments
from ..core.run_record import get_run_name
from ..engine.console import hide_info_lines
from ..engine.protocols import list_source_names, select_source
from ..engine.termination import TerminationRequest
from ..engine.trackers import check_tracker
from ..errors import InputError
from ..reports.comparison import (
    Comparison,
    compare_runs,
    find_baseline_index,
    format_label,
    resolve_row_labels,
)
from ..reports.comparison_files import check_comparison_directory, write_comparison
from ..reports.schema import REPORT_FILENAME
from .run_config import check_loop_settings, prepare_run
from .sweep_runs import TARGET_DATA_KEY, SettingsCollector, SweepRun
from .training import check_training_arguments, write_merged_report

_WORKER_COMMAND = (sys.executable, "-P", "-m", f"{__package__}.sweep_worker")
_MAX_DIRECTORY_SUFFIX_LENGTH = 80


@dataclass(frozen=True)
class SweepRow:
    """A row of a sweep with settings of its own.

    Attributes:
        config: A file, the name of a shipped config, or a config.
        options: Values by key path, which override those of the sweep.
        seeds: Replaces the seeds of the sweep.
    """

    config: ConfigLike
    options: Mapping[str, Any] = field(default_factory=dict)
    seeds: Sequence[int] | None = None


@dataclass(frozen=True)
class SweepResult:
    """The outcome of :func:`run_sweep`.

    Attributes:
        comparison: The rows of the finished runs, or ``None`` if there are none.
        failures: A message for each run that failed.
    """

    comparison: Comparison | None
    failures: list[str]


@dataclass(frozen=True)
class _Trial:
    """The runs of one row and seed: a single one, or one for each source."""

    label: str
    seed_index: int
    directory: Path
    runs: list[SweepRun]


def run_sweep(
    rows: Sequence[ConfigLike | SweepRow],
    *,
    seeds: Sequence[int] = (0,),
    work_dir: str | Path = "work_dirs/sweep",
    jobs: int | None = None,
    source: str | None = None,
    each_source: bool = False,
    targets: Sequence[str] | None = None,
    select: str = "last",
    amp: bool = False,
    logger: str | None = None,
    options: Mapping[str, Any] | None = None,
    names: Sequence[str] | None = None,
    baseline: str | None = None,
    per_class: bool = False,
    oracle: bool = False,
) -> SweepResult:
    """Train each row with each seed, and write their tables, as ``advstyle sweep`` does.

    Each run is a process. Finished runs are skipped, and others are resumed. After Ctrl-C or
    SIGTERM, the running ones save a checkpoint.

    Args:
        rows: A config or a :class:`SweepRow` for each row of the table.
        seeds: The seeds of each row.
        work_dir: The directory for the tables. A run uses ``<work_dir>/<config>/seed_<seed>``.
        jobs: The number of simultaneous runs, each with one thread. By default one for each GPU,
            or else one run with all threads.
        source: As in :func:`train`.
        each_source: Whether to train on each source, as :func:`train_each_source` does.
        targets: As in :func:`train`.
        select: As in :func:`train`.
        amp: As in :func:`train`.
        logger: As in :func:`train`.
        options: Values by key path for all rows, as in ``--cfg-options``.
        names: As in :func:`compare_runs`.
        baseline: As in :func:`compare_runs`.
        per_class: Whether to write the tables with a column for each class too.
        oracle: As in :func:`compare_runs`.

    Raises:
        InputError: An argument, a config or the data is invalid, or ``work_dir`` has a run with
            other settings. Nothing was trained.
    """
    if not rows or (jobs is not None and jobs < 1):
        raise InputError(f"A sweep needs a row and a job, got {len(rows)} rows and jobs={jobs}.")
    if each_source and source is not None:
        raise InputError("--each-source trains on every source. Omit --source.")
    if oracle and (each_source or select != "last"):
        raise InputError("--oracle excludes --each-source and --select source.")
    if logger is not None:
        check_tracker(logger)
    directory = Path(work_dir)
    check_comparison_directory(directory)
    sweep_rows = [row if isinstance(row, SweepRow) else SweepRow(row) for row in rows]
    cfgs = [
        prepare_run(row.config, {**(options or {}), **row.options}, targets, "none")
        for row in sweep_rows
    ]
    default_labels = [
        format_label(get_run_name(cfg.filename), dict(row.options))
        for cfg, row in zip(cfgs, sweep_rows)
    ]
    labels = resolve_row_labels(default_labels, names)
    baseline = None if baseline is None else labels[find_baseline_index(labels, baseline)]

    trials, collector = [], SettingsCollector()
    arguments = dict(targets=targets, select=select, amp=amp, logger=logger, resume=True)
    for row, cfg, label in zip(sweep_rows, cfgs, labels):
        sources: Sequence[str | None] = list_source_names(cfg) if each_source else [source]
        row_directory = directory / _format_row_directory(cfg, row.options)
        row_seeds = seeds if row.seeds is None else row.seeds
        with redirect_stdout(sys.stderr), hide_info_lines():
            trials += _plan_row(cfg, label, row_directory, row_seeds, sources, arguments, collector)
    _check_trials(trials)

    with lock_directory(directory):
        # Every row gets its first seed before any gets its second.
        runs = [run for trial in sorted(trials, key=lambda t: t.seed_index) for run in trial.runs]
        pending_runs = [run for run in runs if not run.check_finished()]
        if finished_count := len(runs) - len(pending_runs):
            _print_line(f"Skipping {finished_count} of {len(runs)} runs, which are finished.")
        failures = _execute_runs(pending_runs, jobs)
        comparison = _compare_trials(trials, failures, baseline, oracle)
        if comparison:
            write_comparison(comparison, directory, per_class=per_class)
    return SweepResult(comparison, list(failures.values()))


def _format_row_directory(cfg: Config, options: Mapping[str, Any]) -> str:
    """Return the run name, followed by ``options`` or, if they are no short name, their digest."""
    suffix = "".join(f",{key}={value}" for key, value in sorted(options.items()))
    if not re.fullmatch(rf"[\w.,=+-]{{0,{_MAX_DIRECTORY_SUFFIX_LENGTH}}}", suffix, re.ASCII):
        suffix = "," + hashlib.sha256(os.fsencode(suffix)).hexdigest()[:8]
    return get_run_name(cfg.filename) + suffix


def _plan_row(
    cfg: Config,
    label: str,
    directory: Path,
    seeds: Sequence[int],
    sources: Sequence[str | None],
    arguments: Mapping[str, Any],
    collector: SettingsCollector,
) -> list[_Trial]:
    if not seeds or len(set(seeds)) < len(seeds):
        raise InputError(f"seeds must be one or more distinct integers, got {list(seeds)}.")
    check_loop_settings(cfg, "train")
    trials = []
    for index, seed in enumerate(seeds):
        check_training_arguments(arguments["select"], seed)
        trials.append(_Trial(label, index, directory / f"seed_{seed}", []))
    for source in sources:
        source_cfg = copy.deepcopy(cfg)
        if source is not None:
            select_source(source_cfg, source, arguments["targets"])
        settings = collector.collect_settings(source_cfg, arguments["select"])
        subdirectory = source if source and len(sources) > 1 else ""
        for trial, seed in zip(trials, seeds):
            run = SweepRun(
                title=", ".join(filter(None, [label, f"seed {seed}", subdirectory])),
                directory=trial.directory / subdirectory,
                arguments=dict(arguments, config=cfg, seed=seed, source=source),
                settings=settings | {"randomness.seed": seed, "--amp": arguments["amp"]},
            )
            trial.runs.append(run)
    return trials


def _check_trials(trials: Sequence[_Trial]) -> None:
    """Reject rows that would share a directory, or that could not share a table."""
    directories = set()
    for trial in trials:
        if trial.directory in directories:
            raise InputError(f"Two rows would use {trial.directory}. Omit or rename one config.")
        directories.add(trial.directory)
        expected, actual = (
            [run.settings[TARGET_DATA_KEY] for run in item.runs] for item in (trials[0], trial)
        )
        if actual != expected:
            raise InputError(
                f"{trials[0].label} and {trial.label} have different targets, and cannot share a "
                "table. Select common ones with --targets, or sweep them separately."
            )


def _execute_runs(runs: Sequence[SweepRun], job_count: int | None) -> dict[Path, str]:
    """Train ``runs`` in order, and return the message of each failure by work directory."""
    processes, environments = ProcessGroup(), SimpleQueue[dict[str, str]]()
    for environment in list_device_environments(job_count):
        environments.put(environment)

    def execute_run(run: SweepRun, index: int) -> str | None:
        environment = environments.get()
        try:
            return _execute_run(run, f"{index + 1}/{len(runs)}", processes, environment)
        finally:
            environments.put(environment)

    with TerminationRequest() as termination, ThreadPoolExecutor(environments.qsize()) as pool:
        try:
            with termination.exit_immediately():
                messages = list(pool.map(execute_run, runs, range(len(runs))))
        except BaseException:
            try:
                processes.send_signal(signal.SIGTERM)
                _print_line("Saving checkpoints. Repeat the command to resume the sweep.")
                pool.shutdown(cancel_futures=True)
            finally:  # after a second Ctrl-C
                processes.send_signal(signal.SIGKILL)
            raise
    return {run.directory: message for run, message in zip(runs, messages) if message}


def _execute_run(
    run: SweepRun, position: str, processes: ProcessGroup, environment: Mapping[str, str]
) -> str | None:
    """Train ``run``, and return a message if it fails."""
    last_line, start_time = "", time.monotonic()

    def print_output(line: str) -> None:
        nonlocal last_line
        if line:
            last_line = line
            _print_line(f"[{position} {run.title}] {line}")

    gpu_id = environment.get("CUDA_VISIBLE_DEVICES")
    print_output(f"Starting in {run.directory}" + (f" on GPU {gpu_id}" if gpu_id else ""))
    run.write_state(is_finished=False)
    request = pickle.dumps(dict(run.arguments, work_dir=run.directory))
    environment = dict(environment, PYTHONPATH=os.pathsep.join(sys.path))
    status = processes.run_process(_WORKER_COMMAND, request, environment, print_output)
    if status == 0 and (run.directory / REPORT_FILENAME).exists():
        run.write_state(is_finished=True)
        print_output(f"Finished in {tqdm.format_interval(time.monotonic() - start_time)}")
        return None
    reason = last_line.removeprefix("error: ") if status > 0 else "It wrote no report."
    if status < 0:
        reason = f"It received signal {-status} ({signal.strsignal(-status)})."
    if not processes.is_stopping:
        print_output("Failed")
    return f"{run.title} failed, and is left out: {reason}"


def _compare_trials(
    trials: Sequence[_Trial],
    failed_directories: Collection[Path],
    baseline: str | None,
    oracle: bool,
) -> Comparison | None:
    labels = {}
    for trial in trials:
        if not any(run.directory in failed_directories for run in trial.runs):
            if len(trial.runs) > 1:
                write_merged_report(trial.directory, [run.directory.name for run in trial.runs])
            labels[(trial.directory / REPORT_FILENAME).resolve()] = trial.label
    if not labels:
        return None
    comparison = compare_runs(list(labels), oracle=oracle)
    for row in comparison.rows:
        row.title = labels[row.paths[0]]
    comparison.baseline = next((row for row in comparison.rows if row.label == baseline), None)
    comparison.skipped_directories = list(failed_directories)
    return comparison


def _print_line(line: str) -> None:
    print(f"{line}\n", end="", file=sys.stderr, flush=True)  # in one write, since threads call it
