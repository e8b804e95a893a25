"""The keys of validation metrics, as the settings of hooks refer to them."""

from collections.abc import Collection

from mmengine.runner import Runner

from ..errors import InputError
from .metric import MultiDomainMetric


def list_metric_keys(runner: Runner) -> list[str]:
    """List the keys of each validation's result, or none if they are not known in advance."""
    metrics = runner.val_loop.evaluator.metrics if runner.val_loop else []
    if not all(isinstance(metric, MultiDomainMetric) for metric in metrics):
        return []
    return [
        "/".join(filter(None, (metric.prefix, domain, metric.name)))
        for metric in metrics
        for domain in ("mean", *metric.dataset_meta.get("domains", ()))
    ]


def resolve_metric_key(key: str, available: Collection[str], setting: str) -> str:
    """Return the key in ``available`` that ``key`` denotes.

    A metric's prefix is optional. A stock key, ``<metric>`` or ``<metric>/top1``, denotes the mean
    over the targets.

    Raises:
        InputError: There is none. The message names ``setting``.
    """
    for candidate in (key, f"mean/{key.removesuffix('/top1')}"):
        if candidate in available:
            return candidate
        for name in available:
            if "/" in candidate and name.endswith(f"/{candidate}"):
                return name
    raise InputError(f"{setting}={key!r} is not a validation metric. Use {', '.join(available)}.")
