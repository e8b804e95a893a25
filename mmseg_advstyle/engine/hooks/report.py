"""Writes ``report.json`` and ``report.html``, and prints the table after each evaluation."""

from collections.abc import Mapping
from itertools import batched
from pathlib import Path
from typing import Any, override

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.registry import HOOKS
from mmengine.runner import Runner, TestLoop, ValLoop
from torch.utils.data import Dataset

from ...core import formats
from ...core.checkpoint import Checkpoint
from ...core.filesystem import write_json
from ...core.run_record import UNKNOWN_SELECTION, RunRecord, get_run_name
from ...core.settings import to_json_compatible
from ...data.domains import list_domain_datasets
from ...data.fingerprints import DIGEST_SIZE, compute_sample_digests
from ...reports.further_scores import aggregate_two_class_scores
from ...reports.html import HTML_FILENAME, write_report
from ...reports.schema import (
    CLASS_SCORE_KEYS,
    HISTORY_FILENAME,
    REPORT_FILENAME,
    build_report,
    format_class_table,
    format_score_table,
)
from ..metric import MultiDomainMetric
from ..runner_access import get_or_register_hook, unwrap_ddp, unwrap_model
from .run_record import RunRecordHook, compute_data_fingerprint, get_precision


@HOOKS.register_module()
class ReportHook(Hook):
    """Reports the scores, counts, protocol, seed and versions of each evaluation.

    The report is written to the work directory and to this run's log directory.
    """

    priority = "LOW"

    def __init__(self) -> None:
        # These describe the training that produced the evaluated weights.
        self.seed: int | None = None
        self.iteration: int | None = None
        self.selection = "last"
        self.adaptation: dict[str, Any] | None = None
        self.frame_digests = b""
        self.history: list[dict[str, Any]] | None = None  # None outside training

    @override
    def before_run(self, runner: Runner) -> None:
        get_or_register_hook(runner, RunRecordHook)

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: Checkpoint) -> None:
        meta = checkpoint.get("meta", {})
        self.seed, self.iteration = meta.get("seed"), meta.get("iter")
        self.selection = UNKNOWN_SELECTION
        self.adaptation = meta.get("advstyle", {}).get("adaptation")
        self.frame_digests = bytes.fromhex(meta.get("advstyle", {}).get("frame_digests", ""))
        if "advstyle" in meta:
            self.selection = meta["advstyle"].get("selection", "last")

    @override
    def before_train(self, runner: Runner) -> None:
        self.seed, self.iteration, self.selection = runner.seed, 0, "last"
        self.adaptation = None  # it describes the initial weights
        path, self.history = Path(runner.work_dir, HISTORY_FILENAME), []
        if runner.iter and path.exists():
            earlier_entries = formats.HISTORY.read_json(path, "validations")["validations"]
            self.history = [entry for entry in earlier_entries if entry["iteration"] < runner.iter]

    @override
    def after_train(self, runner: Runner) -> None:
        self.history = None

    @override
    @master_only
    def after_val_epoch(self, runner: Runner, metrics: Mapping[str, float]) -> None:
        if self.history is not None:
            self.iteration = runner.iter
        scores = self._write_report(runner, runner.val_loop, "val_dataloader", metrics)
        if self.history is not None:
            self.history.append(dict(iteration=runner.iter, scores={**metrics, **scores}))
            content = formats.HISTORY.add_version(seed=runner.seed, validations=self.history)
            write_json(Path(runner.work_dir, HISTORY_FILENAME), to_json_compatible(content))

    @override
    @master_only
    def after_test_epoch(self, runner: Runner, metrics: Mapping[str, float]) -> None:
        self._write_report(runner, runner.test_loop, "test_dataloader", metrics)

    def _write_report(
        self,
        runner: Runner,
        loop: ValLoop | TestLoop,
        loader_key: str,
        metrics: Mapping[str, float],
    ) -> dict[str, float]:
        """Write and log the report, and return its scores, whose keys have no metric prefix."""
        metric = next((m for m in loop.evaluator.metrics if isinstance(m, MultiDomainMetric)), None)
        if metric is None:
            return {}  # a stock metric prints its table itself
        model, record_hook = unwrap_model(runner), get_or_register_hook(runner, RunRecordHook)
        record = record_hook.get_record(runner)
        dataset_cfg = runner.cfg.get(loader_key, {}).get("dataset", {})
        datasets, targets = _get_domain_datasets(loop.dataloader.dataset), {}
        for name, summary in metric.targets.items():
            pipeline = dataset_cfg.get("domains", {}).get(name, {}).get("pipeline")
            targets[name] = dict(summary, pipeline=pipeline or dataset_cfg.get("pipeline"))
            if name in datasets:
                targets[name].update(
                    training_images=record_hook.count_training_images(datasets[name]),
                    data_fingerprint=compute_data_fingerprint(datasets[name], sort=True),
                )
                if self.frame_digests:
                    targets[name]["adaptation_frames"] = self._count_frames(datasets[name])
        prefix = f"{metric.prefix}/" if metric.prefix else ""
        keys = [f"{name}/{metric.name}" for name in [*targets, "mean"]]
        uses_model_precision = getattr(model, "predicts_with_autocast", False) or any(
            getattr(hook, "uses_model_precision", False) for hook in runner.hooks
        )
        run_name = record.name if record else get_run_name(runner.cfg.filename)
        report = build_report(
            name=f"{run_name}+{self.adaptation['recipe']}" if self.adaptation else run_name,
            metric=metric.name,
            scores={key: metrics[prefix + key] for key in keys},
            seed=self.seed,
            iteration=self.iteration,
            protocol=dict(
                selection=(record or RunRecord()).describe_selection(self.selection),
                tta=isinstance(unwrap_ddp(runner), BaseTTAModel),
                inference=getattr(model, "test_cfg", None),
            ),
            precision=get_precision(runner) if uses_model_precision else "fp32",
            device=next(model.parameters()).device,
            classes=metric.dataset_meta["classes"],
            targets=targets,
            training=record.to_dict() if record else {},
            **(dict(adaptation=self.adaptation) if self.adaptation else {}),
        )
        report = to_json_compatible(report)
        write_report(report, metric.examples, runner.log_dir, runner.work_dir)
        key, title = CLASS_SCORE_KEYS[metric.name]
        classes = format_class_table(title, {name: target[key] for name, target in targets.items()})
        for name, target in targets.items():
            if two_class_scores := aggregate_two_class_scores([target]):
                classes += f"\n\n{format_class_table(name, two_class_scores)}"
        runner.logger.info(f"\n{classes}\n\n{format_score_table(report)}")
        runner.logger.info(f"Report: {Path(runner.work_dir, HTML_FILENAME)} and {REPORT_FILENAME}")
        return report["scores"]

    def _count_frames(self, dataset: Dataset[Any]) -> int:
        """Count the images of ``dataset`` that the weights were adapted on."""
        digests = set(map(bytes, batched(self.frame_digests, DIGEST_SIZE)))
        return sum(item.image in digests for item in compute_sample_digests(dataset))


def _get_domain_datasets(dataset: Dataset[Any]) -> dict[str, Dataset[Any]]:
    """Return the data set of each target, by the ``domain`` name in its samples."""
    if isinstance(datasets := getattr(dataset, "datasets", None), dict):
        return datasets
    return {getattr(domain, "name", ""): domain for domain in list_domain_datasets(dataset)}
