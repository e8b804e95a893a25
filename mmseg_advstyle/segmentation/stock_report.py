"""Reports for configs that evaluate with MMSegmentation's own metric."""

from typing import override

from mmengine.config import Config
from mmengine.registry import HOOKS
from mmengine.runner import Runner, TestLoop, ValLoop
from mmseg.evaluation import IoUMetric

from ..core.config import iter_nested_dicts
from ..engine.hooks.report import ReportHook
from ..engine.metric import MultiDomainMetric
from .metric import MultiDomainIoU


@HOOKS.register_module()
class StockReportHook(ReportHook):
    """Adds ``MultiDomainIoU`` beside a stock ``IoUMetric``, and reports its scores.

    The target is named after the data set's class: ``cityscapes`` for ``CityscapesDataset``.
    """

    @override
    def before_val(self, runner: Runner) -> None:
        _add_metric(runner.val_loop)

    @override
    def before_test(self, runner: Runner) -> None:
        _add_metric(runner.test_loop)


def _add_metric(loop: ValLoop | TestLoop) -> None:
    metrics = loop.evaluator.metrics
    stock = next((m for m in metrics if isinstance(m, IoUMetric) and not m.format_only), None)
    if stock is None or any(isinstance(metric, MultiDomainMetric) for metric in metrics):
        return
    name = type(loop.dataloader.dataset).__name__.removesuffix("Dataset").lower()
    metric = MultiDomainIoU(stock.ignore_index, default_domain=name)
    metric.dataset_meta = stock.dataset_meta
    metrics.append(metric)


def add_report_hook(cfg: Config) -> None:
    """Add :class:`StockReportHook` to a config that has a stock metric and no report hook."""
    sections = [cfg.get(f"{name}_evaluator") for name in ("val", "test")]
    sections += [cfg.get(f"{name}_hooks") for name in ("default", "custom")]
    types = {str(node.get("type")).rpartition(".")[2] for node in iter_nested_dicts(sections)}
    if "IoUMetric" in types and not types & {"ReportHook", "StockReportHook"}:
        cfg.default_hooks = dict(
            cfg.get("default_hooks") or {}, report=dict(type="StockReportHook")
        )
