"""The monitor interface, and the calibration of its thresholds on in-distribution data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.special import betainc
from torch import Tensor

from ..errors import InputError

_CONFIDENCE = 0.95

type ImageBatch = Tensor | Sequence[Tensor]
"""RGB ``uint8`` images: a tensor (B, 3, H, W), or tensors (3, H, W) whose sizes may differ."""


class Prediction(Protocol):
    """A monitor's result for one image."""

    @property
    def flagged(self) -> bool:
        """Whether the image is out of distribution."""


class Monitor[PredictionT: Prediction](ABC):
    """A model with calibrated thresholds, which flags out-of-distribution images."""

    @abstractmethod
    def predict_batch(self, images: ImageBatch) -> list[PredictionT]:
        """Return a prediction for each image. A large batch is split to bound device memory."""


def compute_threshold(scores: Tensor, false_alarm_rate: float) -> float:
    """Return the conformal quantile of the in-distribution ``scores`` (N,).

    A new score from the same distribution exceeds it with probability at most ``false_alarm_rate``.
    """
    rank = math.ceil((len(scores) + 1) * (1 - false_alarm_rate))
    return scores.kthvalue(min(rank, len(scores))).values.item()


def compute_track_threshold(scores: Tensor, track_count: int, false_alarm_rate: float) -> float:
    """Return the lowest of ``scores`` (N,) that keeps new tracks within ``false_alarm_rate``.

    Frames of one track are correlated, so the sample size is ``track_count``. The threshold's
    Clopper-Pearson upper bound, at 95% confidence, is at most the rate. If the tracks are too few
    for that, the threshold is the largest score.
    """
    alarm_counts = np.arange(len(scores)) * track_count / len(scores)
    confidences = betainc(alarm_counts + 1, track_count - alarm_counts, false_alarm_rate)
    allowed_count = max(int((confidences >= _CONFIDENCE).sum()) - 1, 0)
    return scores.kthvalue(len(scores) - allowed_count).values.item()


def check_calibration_size(
    sample_count: int,
    false_alarm_rate: float,
    min_ratio: float = 1.0,
    setting: str = "monitor.false_alarm_rate",
) -> None:
    """Check that ``sample_count`` suffices for a rate of ``false_alarm_rate * min_ratio``.

    Raises:
        InputError: The rate is outside (0, 1), or there are too few samples.
    """
    if not 0 < false_alarm_rate < 1:
        raise InputError(f"{setting} must be in (0, 1), got {false_alarm_rate}.")
    if sample_count < (required_count := math.ceil(1 / (false_alarm_rate * min_ratio)) - 1):
        raise InputError(
            f"{setting}={false_alarm_rate:g} requires {required_count} validation "
            f"images, got {sample_count}. Increase the rate, or add validation images."
        )
