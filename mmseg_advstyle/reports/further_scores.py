"""The scores that only some reports have: those of two classes, and of pooled targets."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

_TWO_CLASS_TITLES = {"dice": "Dice", "precision": "precision", "recall": "recall"}


def aggregate_two_class_scores(
    targets: Sequence[Mapping[str, Any]],
) -> dict[str, dict[str, float | None]]:
    """Average each class's Dice, precision and recall over one target's entries in several reports.

    Returns:
        The scores by title and class. It is empty unless the task has two classes.
    """
    scores: dict[str, dict[str, float | None]] = {}
    for key, title in _TWO_CLASS_TITLES.items():
        # A sign report has a `precision` and a `recall` too, which are single numbers.
        tables = [target[key] for target in targets if isinstance(target.get(key), Mapping)]
        for name in tables[0] if tables else ():
            values = [table[name] for table in tables if table[name] is not None]
            scores.setdefault(title, {})[name] = fmean(values) if values else None
    return scores


def get_pooled_scores(report: Mapping[str, Any]) -> dict[str, float]:
    """Return the mIoU over all frames of each pool of targets, by its column title."""
    return {
        f"{target['pool']} (pooled)": target["pooled_mIoU"]
        for target in report["targets"].values()
        if "pooled_mIoU" in target
    }
