"""Conversion between MMPretrain's data samples and one tensor of labels."""

import torch
from mmpretrain.structures import DataSample
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..core.structures import Targets


def get_labels(targets: Targets) -> Tensor:
    """Return the labels of a batch as one tensor.

    Returns:
        Soft labels, (B, classes), if the samples have them. Otherwise class indices: (B,) if each
        sample has one, else (B, N), padded with -1.
    """
    if isinstance(targets, Tensor):
        return targets
    if "gt_score" in targets[0]:
        return torch.stack([sample.gt_score for sample in targets])
    if "gt_label" not in targets[0]:  # a multi-task sample
        return torch.zeros(len(targets), 0, dtype=torch.long)
    labels = [sample.gt_label for sample in targets]
    if all(len(label) == 1 for label in labels):
        return torch.cat(labels)
    return pad_sequence(labels, batch_first=True, padding_value=-1)


def to_data_samples(labels: Tensor) -> list[DataSample]:
    """Convert class indices, (B,), for a stock head or batch augmentation."""
    return [DataSample(gt_label=label) for label in labels.split(1)]
