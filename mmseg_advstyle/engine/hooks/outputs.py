"""Applies the output rules of ``docs/outputs.md`` to a training or a test."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import override

from mmengine.config import Config
from mmengine.dist import is_main_process, master_only
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, HOOKS
from mmengine.runner import BaseLoop, Runner

from ...core.distributed import run_on_main_rank
from ...core.filesystem import remove_partial_files, write_text
from ...core.locks import lock_directory
from ...core.outputs import (
    check_no_overlap,
    is_recorded_output,
    mark_output_directory,
    record_output,
    reserve_outputs,
)
from ...data.domains import list_data_directories
from ...errors import InputError
from ...reports.schema import REPORT_FILENAME
from ..metric import MultiDomainMetric
from ..runner_access import list_hooks
from ..work_dir import (
    LOGGED_CONFIG,
    archive_replaced_run,
    archive_report,
    check_work_directory,
    save_training_config,
)
from .checkpoint import AtomicCheckpointHook


@HOOKS.register_module()
class OutputHook(Hook):
    """Locks the work directory, saves the config, and protects reports and predictions.

    Attributes:
        saved_config: The config to save. ``None`` if the runner has saved it.
        ends_training: Whether the test's report supersedes that of the last validation.
    """

    priority = "BELOW_NORMAL"  # before ReportHook

    def __init__(self) -> None:
        self.saved_config: Config | None = None
        self.ends_training = False
        self._has_started = False
        self._locks = ExitStack()
        self._reservations = ExitStack()

    def release_outputs(self) -> None:
        """Release all locks. A runner calls no hook after an error, so its owner calls this."""
        self._reservations.close()
        self._locks.close()

    @override
    def before_run(self, runner: Runner) -> None:
        def prepare_work_directory() -> None:
            directory = Path(runner.work_dir)
            self._locks.enter_context(lock_directory(directory))
            check_work_directory(directory)
            remove_partial_files(directory)
            if self.saved_config is not None:
                write_text(Path(runner.log_dir, LOGGED_CONFIG), self.saved_config.pretty_text)

        run_on_main_rank(prepare_work_directory)

    @override
    def after_run(self, runner: Runner) -> None:
        self.release_outputs()

    @override
    def before_train(self, runner: Runner) -> None:
        loops = [runner.train_loop, *([runner.val_loop] if runner.val_loop else [])]
        _check_outside_data(runner, loops)

    @override
    def before_train_epoch(self, runner: Runner) -> None:
        # Not in `before_train`: a run that another hook rejects there must change nothing.
        if self._has_started:
            return
        self._has_started, directory = True, Path(runner.work_dir)
        # AtomicCheckpointHook, if registered, has already archived the replaced run.
        if not runner.iter and not list_hooks(runner, AtomicCheckpointHook):
            archive_replaced_run(runner)
        if not is_main_process():
            return
        if runner.val_loop is None and runner.iter < runner.max_iters:
            archive_report(directory, runner.timestamp)  # no report will describe the new weights
        if self.saved_config is not None:
            save_training_config(self.saved_config, directory, runner.timestamp)

    @override
    def before_val(self, runner: Runner) -> None:
        self._prepare_evaluation(runner, runner.val_evaluator.metrics, "val")

    @override
    def before_test(self, runner: Runner) -> None:
        _check_outside_data(runner, [runner.test_loop])
        self._prepare_evaluation(runner, runner.test_evaluator.metrics, "test")

    @override
    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, float] | None = None) -> None:
        self._reservations.close()
        # Only a test's report is recorded. The scores of earlier validations are in the history.
        if is_recorded_output(Path(runner.work_dir, REPORT_FILENAME)):
            archive_report(Path(runner.work_dir), runner.timestamp)

    @override
    @master_only
    def after_test_epoch(self, runner: Runner, metrics: Mapping[str, float] | None = None) -> None:
        directory = Path(runner.work_dir)
        is_superseded = self.ends_training and not is_recorded_output(directory / REPORT_FILENAME)
        if _writes_test_report(runner) and not is_superseded:
            archive_report(directory, runner.timestamp)

    @override
    @master_only
    def after_test(self, runner: Runner) -> None:
        if _writes_test_report(runner):
            record_output(Path(runner.work_dir, REPORT_FILENAME))

    def _prepare_evaluation(self, runner: Runner, metrics: Sequence[BaseMetric], mode: str) -> None:
        for metric in metrics:
            # "gpu" gathers through the process group on any device; "cpu" needs a shared directory.
            if getattr(metric, "collect_device", None) == "cpu" and not metric.collect_dir:
                metric.collect_device = "gpu"
        run_on_main_rank(lambda: self._reserve_outputs(runner, metrics, mode))

    def _reserve_outputs(self, runner: Runner, metrics: Sequence[BaseMetric], mode: str) -> None:
        """Reserve the paths of ``--out`` and ``--show-dir``."""
        saving_metrics = [metric for metric in metrics if getattr(metric, "output_dir", None)]
        show_directory = mode == "test" and (runner.cfg.get("visualizer") or {}).get("save_dir")
        if not saving_metrics and not show_directory:
            return
        inputs = list_data_directories(getattr(runner, f"{mode}_dataloader").dataset)
        inputs += _list_source_directories(runner)
        domains = runner.cfg.get(f"{mode}_dataloader", {}).get("dataset", {}).get("domains", ())
        for metric in saving_metrics:
            if isinstance(metric, MultiDomainMetric):
                reservation = metric.reserve_outputs(list(domains), inputs)
            else:  # a stock metric writes directly into its directory
                path = Path(metric.output_dir).absolute()
                reservation = reserve_outputs(path.parent, directories=[path.name], inputs=inputs)
            self._reservations.enter_context(reservation)
        if show_directory:
            directory = Path(show_directory, "vis_data")
            # MMEngine's backend, which earlier releases used, leaves a config but no marker.
            if Path(show_directory, LOGGED_CONFIG).is_file():
                mark_output_directory(directory / "vis_image")
            self._reservations.enter_context(
                reserve_outputs(directory, directories=["vis_image"], inputs=inputs)
            )


def _check_outside_data(runner: Runner, loops: Sequence[BaseLoop]) -> None:
    """Reject a work directory inside a data directory of ``loops``, whose loaders would read it."""
    directories = (p for loop in loops for p in list_data_directories(loop.dataloader.dataset))
    run_on_main_rank(lambda: check_no_overlap([Path(runner.log_dir)], directories))


def _list_source_directories(runner: Runner) -> list[str]:
    """List the directories of the training data, which may be absent in a test."""
    with suppress(InputError, OSError):
        if dataset_cfg := (runner.cfg.get("train_dataloader") or {}).get("dataset"):
            return list_data_directories(DATASETS.build(dataset_cfg))
    return []


def _writes_test_report(runner: Runner) -> bool:
    return any(isinstance(metric, MultiDomainMetric) for metric in runner.test_evaluator.metrics)
