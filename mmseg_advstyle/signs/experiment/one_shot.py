"""One-shot evaluation: classes without training images, recognized from their prototypes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...core.renames import migrate_config
from ...data.class_names import ClassIndex
from ...errors import InputError
from ..datasets import SignSamples
from ..loop import SignLoop
from ..metrics import compute_detection_scores
from ..monitor import Calibration, SignMonitor
from ..training import build_model, train_model


def filter_classes(samples: SignSamples, classes: list[int]) -> SignSamples:
    """Return the samples of ``classes``, labeled by their class's index in that list."""
    rows, labels = (samples.labels[:, None] == torch.tensor(classes)).nonzero(as_tuple=True)
    return replace(samples[rows], labels=labels)


def evaluate_one_shot(
    settings: Mapping[str, Any], loop: SignLoop, test_set: SignSamples, log_directory: Path
) -> dict[str, float]:
    """Train on the classes ``settings["seen"]``, and classify ``test_set`` among all prototypes.

    Raises:
        InputError: The seen classes are unknown, fewer than two, or do not divide ``test_set``.
    """
    config, prototypes = loop.config, loop.monitor.model.prototypes
    indices = set(map(ClassIndex(prototypes.names).find_index, settings["seen"]))
    seen_classes = sorted(index for index in indices if index is not None)
    is_seen = torch.isin(test_set.labels, torch.tensor(seen_classes))
    if None in indices or len(seen_classes) < 2 or is_seen.all() or not is_seen.any():
        raise InputError(
            "experiment.one_shot.seen must name at least two classes and omit a class of the test "
            f"set, got {settings['seen']}. The classes are {', '.join(prototypes.names)}."
        )
    model_config = config.model | settings.get("model", {})
    migrate_config(model_config)  # the overrides have no `type`, so loading did not rename them
    model = build_model(model_config, prototypes.select(seen_classes), config.seed).to(loop.device)
    samples = filter_classes(loop.splits.train, seen_classes)
    model = train_model(model, [samples], config.train, log_directory, config.seed)
    distances = SignMonitor(model, Calibration()).compute_scores(test_set.images).distances
    model.prototypes = prototypes
    is_correct = (model(test_set.images, mode="predict").cpu() == test_set.labels).double()

    def compute_mean_class_accuracy(mask: Tensor) -> float:
        labels = test_set.labels[mask].unique()
        accuracies = [is_correct[test_set.labels == label].mean() for label in labels]
        return torch.stack(accuracies).mean().item()

    return dict(
        seen_accuracy=compute_mean_class_accuracy(is_seen),
        unseen_accuracy=compute_mean_class_accuracy(~is_seen),
        unseen_auroc=compute_detection_scores(distances[is_seen], distances[~is_seen])["auroc"],
    )
