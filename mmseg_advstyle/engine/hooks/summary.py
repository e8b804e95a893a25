"""The lines that a run prints instead of its log."""

from collections.abc import Mapping
from numbers import Real
from typing import override

from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from ..metric import MultiDomainMetric
from ..runner_access import get_or_register_hook, list_hooks, unwrap_model
from .report import ReportHook
from .run_record import RunRecordHook


class SummaryHook(Hook):
    """Prints what is trained, and the scores of each evaluation that has no table.

    Attributes:
        awaits_final_scores: Whether the current evaluation is a test or the last validation.
    """

    is_recorded = False

    def __init__(self) -> None:
        self.awaits_final_scores = True
        self._has_started = False

    @override
    def before_run(self, runner: Runner) -> None:
        get_or_register_hook(runner, RunRecordHook)

    @override
    def before_train_epoch(self, runner: Runner) -> None:
        # Not in `before_train`, in which the record is built and other hooks can reject the run.
        record = get_or_register_hook(runner, RunRecordHook).get_record(runner)
        if self._has_started or record is None:
            return
        self._has_started = True
        parameters = list(unwrap_model(runner).parameters())
        trained_count = sum(item.numel() for item in parameters if item.requires_grad)
        model = runner.cfg.get("model") or {}
        methods = [model.get("augmenter"), *(model.get("regularizers") or ())]
        method_names = " + ".join(str(method["type"]) for method in methods if method)
        rows = {
            "Model": f"{record.name}, {trained_count:,} trained parameters"
            + (f", with {method_names}" if method_names else ""),
            "Sources": _describe_domains(runner.train_dataloader.dataset),
            "Targets": _describe_domains(runner.val_dataloader.dataset) if runner.val_loop else "",
            "Schedule": f"{record.max_iters:,} iterations of {record.total_batch} images, seed "
            f"{runner.seed}" + (f", resumed at {runner.iter:,}" if runner.iter else ""),
            "Device": f"{runner.world_size} x {parameters[0].device.type}, {record.precision}",
            "Log": runner.logger.log_file,
        }
        print("\n".join(f"{key:<9}{text}" for key, text in rows.items() if text), flush=True)

    @override
    def before_val(self, runner: Runner) -> None:
        self.awaits_final_scores = not self._has_started or runner.iter >= runner.max_iters

    @override
    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        if not (self.awaits_final_scores and _has_table(runner, runner.val_evaluator.metrics)):
            tqdm.write(f"Iteration {runner.iter:,}: {_format_scores(metrics or {})}")

    @override
    def after_test_epoch(self, runner: Runner, metrics: Mapping[str, object] | None = None) -> None:
        if not _has_table(runner, runner.test_evaluator.metrics):
            print(_format_scores(metrics or {}))


def _describe_domains(dataset: object) -> str:
    domains = getattr(dataset, "metainfo", {}).get("domains", {})
    return ", ".join(f"{name} ({item.get('found', 0):,})" for name, item in domains.items())


def _has_table(runner: Runner, metrics: list[object]) -> bool:
    is_reported = any(isinstance(metric, MultiDomainMetric) for metric in metrics)
    return is_reported and bool(list_hooks(runner, ReportHook))


def _format_scores(metrics: Mapping[str, object]) -> str:
    return ", ".join(f"{k} {value:.2f}" for k, value in metrics.items() if isinstance(value, Real))
