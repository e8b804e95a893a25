"""Scores of the classifier and of the monitor, from 0 to 1."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import metrics
from torch import Tensor

from ..ops.metrics import (
    compute_confusion_matrix,
    compute_f1,
    compute_precision,
    compute_recall,
    map_class_scores,
)
from .datasets import SignSamples
from .vpe import VPE

AVERAGES = ("precision", "recall", "f1", "accuracy")
OVERPREDICTION_RATIO = 2.0
"""A class that is predicted this many times as often as it occurs is reported as overpredicted."""


def compute_classification_scores(
    targets: Tensor, predictions: Tensor, names: Sequence[str]
) -> dict[str, Any]:
    """Return macro averages over the classes that occur or are predicted, and the confusion.

    ``class_f1`` alone is in percent, as in every report.
    """
    counts = compute_confusion_matrix(targets, predictions.to(targets.device), len(names))
    confusion = counts[:-1].cpu().numpy()
    f1 = compute_f1(confusion)
    class_scores = dict(
        precision=compute_precision(confusion), recall=compute_recall(confusion), f1=f1
    )
    true_counts, predicted_counts = confusion.sum(1), confusion.sum(0)
    is_overpredicted = predicted_counts >= np.maximum(
        OVERPREDICTION_RATIO * true_counts, true_counts + 5
    )
    return dict(
        {
            name: float(np.nan_to_num(scores)[~np.isnan(f1)].mean() / 100)
            for name, scores in class_scores.items()
        },
        accuracy=float(confusion.trace() / len(targets)),
        images=len(targets),
        class_f1=map_class_scores(names, f1),
        confusion=confusion.tolist(),
        catch_all={
            names[index]: dict(predicted=int(predicted_counts[index]), true=int(true_counts[index]))
            for index in np.flatnonzero(is_overpredicted).tolist()
        },
    )


def evaluate_model(model: VPE, signs: SignSamples) -> dict[str, Any]:
    """Return the classification scores of all ``signs``, flagged or not."""
    return compute_classification_scores(
        signs.labels, model(signs.images, mode="predict"), model.prototypes.names
    )


def compute_detection_scores(familiar: Tensor, novel: Tensor) -> dict[str, float]:
    """Return detection metrics, with ``novel`` as positive. Higher scores must mean more novel."""
    is_novel = np.repeat([0, 1], [len(familiar), len(novel)])
    values = np.concatenate([familiar.numpy(), novel.numpy()])
    false_positive_rates, true_positive_rates, _ = metrics.roc_curve(
        is_novel, values, drop_intermediate=False
    )
    return dict(
        auroc=float(metrics.auc(false_positive_rates, true_positive_rates)),
        average_precision=float(metrics.average_precision_score(is_novel, values)),
        fpr_at_95_tpr=float(false_positive_rates[np.searchsorted(true_positive_rates, 0.95)]),
    )


def summarize_scores(scores: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``scores`` without their per-class details."""
    return {key: scores[key] for key in (*AVERAGES, "catch_all")}
