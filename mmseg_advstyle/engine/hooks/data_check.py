"""Checks the sources and targets before the first iteration."""

from collections.abc import Sequence
from typing import Any, override

from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmengine.runner import Runner, TestLoop, ValLoop

from ...data.domains import list_domain_datasets
from ...errors import InputError
from ..metric import MultiDomainMetric
from ..runner_access import unwrap_model
from ..stock_settings import check_stock_settings
from ..task import get_task


def _check_evaluation_loader(loop: ValLoop | TestLoop) -> None:
    """Reject an infinite sampler, or a data set without the domain names that a metric needs."""
    if hasattr(loop.dataloader.sampler, "skip"):
        raise InputError(
            f"An evaluation with {type(loop.dataloader.sampler).__name__} would never end. Give "
            "val_dataloader and test_dataloader sampler=dict(type='DefaultSampler', shuffle=False)."
        )
    dataset = loop.dataloader.dataset
    needs_names = any(isinstance(metric, MultiDomainMetric) for metric in loop.evaluator.metrics)
    if needs_names and "domains" not in getattr(dataset, "metainfo", {}):
        raise InputError(
            f"The evaluator scores each target, but {type(dataset).__name__} belongs to no target. "
            "Put it into a MultiDomainDataset."
        )


def _check_domains(
    runner: Runner,
    sources: Sequence[Any],
    loop: ValLoop | TestLoop | None,
    model_classes: Sequence[str] | None = None,
) -> None:
    """Check the classes and files of ``sources`` and of the targets that ``loop`` evaluates."""
    domains = list(sources)
    if loop:
        _check_evaluation_loader(loop)
        domains += list_domain_datasets(loop.dataloader.dataset)
    checker = get_task(runner.cfg).data_checker
    class_counts = checker.list_class_counts(unwrap_model(runner))
    model_classes = model_classes or domains[0].metainfo.get("classes")
    for index, dataset in enumerate(domains):
        checker.check_classes(dataset, class_counts, model_classes)
        if isinstance(dataset, checker.dataset_class):
            checker.check_samples(dataset, is_target=index >= len(sources))


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Checks settings, classes, file headers and a subset of samples before the first iteration."""

    priority = "HIGH"

    def __init__(self) -> None:
        self._checkpoint_classes: Sequence[str] | None = None

    @override
    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        metadata = checkpoint.get("meta", {})
        if "advstyle" in metadata:  # other trainers may spell the same classes differently
            self._checkpoint_classes = metadata.get("dataset_meta", {}).get("classes")

    @override
    def before_train(self, runner: Runner) -> None:
        check_stock_settings(runner)
        get_task(runner.cfg).data_checker.check_losses(unwrap_model(runner))
        sources = list_domain_datasets(runner.train_dataloader.dataset)
        _check_domains(runner, sources, runner.val_loop)

    @override
    def before_test(self, runner: Runner) -> None:
        _check_domains(runner, [], runner.test_loop, self._checkpoint_classes)
