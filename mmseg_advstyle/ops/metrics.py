"""Confusion matrices, and the scores that derive from them, for all tasks.

The rows of a confusion matrix are targets, and its columns are predictions. Scores are
percentages. The score of a class is NaN if its denominator is 0.
"""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

_CHUNK_SIZE = 2**21  # bounds the temporary tensors
_MAX_COUNTER_COUNT = 2**18


def compute_confusion_matrix(
    targets: Tensor, predictions: Tensor, class_count: int, ignore_index: int | None = None
) -> Tensor:
    """Count the pairs of class indices on the inputs' device, without host synchronization.

    Returns:
        Counts of shape (class_count + 1, class_count). The last row counts the targets that are
        neither a class index nor ``ignore_index``.
    """
    cell_count = (class_count + 2) * class_count  # one more row for the ignored targets
    # Neighboring pixels mostly fall in one cell, so a GPU's atomic additions would serialize.
    # Each cell therefore has many counters, which consecutive elements use in turn.
    replica_count = 1 if targets.is_cpu else max(_MAX_COUNTER_COUNT // cell_count, 1)
    counts = targets.new_zeros(replica_count * cell_count, dtype=torch.int64)
    for target, prediction in zip(
        *(x.flatten().split(_CHUNK_SIZE) for x in (targets, predictions))
    ):
        target = target.long()
        rows = target.clamp(max=class_count).masked_fill_(target < 0, class_count)
        if ignore_index is not None:
            rows.masked_fill_(target == ignore_index, class_count + 1)
        indices = rows.mul_(class_count).add_(prediction.long())
        if replica_count > 1:
            replicas = torch.arange(len(indices), device=indices.device) % replica_count
            indices.add_(replicas, alpha=cell_count)
        counts.scatter_add_(0, indices, indices.new_ones(1).expand_as(indices))
    return counts.view(replica_count, -1, class_count).sum(0)[:-1]


def _compute_percentages(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.divide(100 * counts, totals, out=np.full(len(counts), np.nan), where=totals > 0)


def compute_accuracy(confusion: np.ndarray) -> float:
    """Compute the percentage of correct predictions."""
    return float(100 * confusion.trace() / confusion.sum())


def compute_precision(confusion: np.ndarray) -> np.ndarray:
    """Compute the precision of each class."""
    return _compute_percentages(confusion.diagonal(), confusion.sum(0))


def compute_recall(confusion: np.ndarray) -> np.ndarray:
    """Compute the recall of each class, which is its accuracy."""
    return _compute_percentages(confusion.diagonal(), confusion.sum(1))


def compute_f1(confusion: np.ndarray) -> np.ndarray:
    """Compute the F1 score of each class."""
    return _compute_percentages(2 * confusion.diagonal(), confusion.sum(0) + confusion.sum(1))


def compute_iou(confusion: np.ndarray) -> np.ndarray:
    """Compute the intersection over union of each class."""
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    return _compute_percentages(confusion.diagonal(), unions)


def map_class_scores(classes: Sequence[str], scores: np.ndarray) -> dict[str, float | None]:
    """Map each class name to its score, with ``None`` for NaN."""
    return {name: None if np.isnan(score) else float(score) for name, score in zip(classes, scores)}


def compute_class_iou(
    confusion: np.ndarray,
    classes: Sequence[str],
    scored_classes: Collection[str],
    merges: Mapping[str, str] | None = None,
) -> dict[str, float | None]:
    """Compute the IoU of each of ``scored_classes``, after merging classes.

    A pixel of an unscored class is still a false positive of the class that was predicted for it.

    Args:
        confusion: Counts of shape (len(classes), len(classes)).
        classes: The names of its rows and columns.
        scored_classes: The names to return.
        merges: For each merged class, the class that it counts as, both spelled as in ``classes``.
    """
    if merges:
        indices = np.array([classes.index(merges.get(name, name)) for name in classes])
        merged = np.zeros_like(confusion)
        np.add.at(merged, (indices[:, None], indices), confusion)
        confusion = merged
    scores = map_class_scores(classes, compute_iou(confusion))
    return {name: score for name, score in scores.items() if name in scored_classes}


def compute_mean_score(scores: Mapping[str, float | None]) -> float | None:
    """Average the classes that have a score. Return ``None`` if no class has one."""
    defined_scores = [score for score in scores.values() if score is not None]
    return fmean(defined_scores) if defined_scores else None
