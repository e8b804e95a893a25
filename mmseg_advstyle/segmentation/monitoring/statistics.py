"""The statistics of one frame from which a monitor computes its score. They need only logits."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_POSITION_COUNT = 4096
_BAND_COUNT = 4
# 1 would weight classes like pixel accuracy, and 0 like the mIoU.
_AREA_POWER = 0.75


class FrameStatistics(NamedTuple):
    """The results of the functions of these names below."""

    uncertainty: float
    layout: np.ndarray
    autocorrelation: float


def compute_frame_statistics(image: Tensor, logits: Tensor) -> FrameStatistics:
    """Compute the statistics of a network input (C, H, W) and its logits (classes, h, w)."""
    stride = math.ceil(math.sqrt(logits[0].numel() / _MAX_POSITION_COUNT))
    probabilities = logits[:, ::stride, ::stride].cpu().softmax(0)
    if not probabilities.isfinite().all():
        return FrameStatistics(1.0, compute_layout(torch.zeros_like(probabilities)), 0.0)
    return FrameStatistics(
        compute_uncertainty(probabilities),
        compute_layout(probabilities),
        compute_autocorrelation(image.numpy()),
    )


def compute_uncertainty(probabilities: Tensor) -> float:
    """Compute 1 minus the IoU that the prediction would have if ``probabilities`` were right.

    Each class is weighted by a power of its expected area.
    """
    probabilities = probabilities.flatten(1)
    confidences, classes = probabilities.max(0)
    intersections = classes.bincount(confidences, len(probabilities))
    areas = probabilities.sum(1)
    unions = classes.bincount(minlength=len(areas)) + areas - intersections
    weights = areas**_AREA_POWER
    return 1 - float(weights @ (intersections / unions.clamp(min=1e-9)) / weights.sum())


def compute_layout(probabilities: Tensor) -> np.ndarray:
    """Compute the square roots of the class distributions in horizontal bands, as one vector.

    The Euclidean distance of two layouts is their Hellinger distance, from 0 to 1.
    """
    bands = F.adaptive_avg_pool2d(probabilities, (_BAND_COUNT, 1))
    return (bands / (2 * _BAND_COUNT)).sqrt().flatten().numpy()


def compute_autocorrelation(image: np.ndarray) -> float:
    """Compute the correlation of horizontally adjacent pixels in (C, H, W).

    It is near 1 for a photograph, and near 0 for noise or one color.
    """
    rows = image[:, :: max(image.shape[1] // 32, 1)].astype(np.float64)
    rows -= rows.mean((1, 2), keepdims=True)
    energy = np.square(rows).sum()
    return float((rows[..., 1:] * rows[..., :-1]).sum() / energy) if energy > 1e-9 else 0.0
