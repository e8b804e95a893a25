"""Random masks that mix or hide parts of images. No function synchronizes with the host."""

import math

import torch
from torch import Tensor

from ..core.structures import IGNORE_INDEX

_RARE_FRACTION = 0.01


def sample_class_mask(labels: Tensor) -> Tensor:
    """Select a random half of each image's classes, rounded up, and return the mask of its pixels.

    Args:
        labels: Class indices up to 255, (B, H, W). The ignore index 255 is never selected.
    """
    indices = labels.flatten(1).long()
    is_present = torch.zeros(len(labels), IGNORE_INDEX + 1, device=labels.device)
    is_present = is_present.scatter(1, indices, 1.0)
    is_present[:, IGNORE_INDEX] = 0
    # Absent classes get the highest ranks.
    ranks = (torch.rand_like(is_present) - is_present).argsort(1).argsort(1)
    is_selected = ranks < (is_present.sum(1, keepdim=True) / 2).ceil()
    return is_selected.gather(1, indices).view_as(labels)


def subsample_frequent_classes(labels: Tensor, exponent: float) -> Tensor:
    """Ignore random pixels of ``labels``, which weights the classes under any pixel-wise loss.

    A class that has the fraction ``f`` of the batch's pixels keeps each with probability
    ``min((0.01 / f) ** exponent, 1)``.
    """
    indices = labels.flatten().long()
    counts = torch.zeros(IGNORE_INDEX + 1, device=labels.device)
    counts = counts.scatter_add(0, indices, torch.ones_like(indices, dtype=counts.dtype))
    probabilities = (_RARE_FRACTION * len(indices) / counts.clamp(min=1)) ** exponent
    is_kept = torch.rand(len(indices), device=labels.device) < probabilities[indices]
    return torch.where(is_kept.view_as(labels), labels, IGNORE_INDEX)


def sample_block_mask(images: Tensor, block_size: int, hidden_ratio: float) -> Tensor:
    """Return a mask (B, 1, H, W) whose blocks are false with probability ``hidden_ratio``."""
    batch_size, _, height, width = images.shape
    grid_size = math.ceil(height / block_size), math.ceil(width / block_size)
    is_visible = torch.rand(batch_size, 1, *grid_size, device=images.device) >= hidden_ratio
    is_visible = is_visible.repeat_interleave(block_size, 2).repeat_interleave(block_size, 3)
    return is_visible[..., :height, :width]
