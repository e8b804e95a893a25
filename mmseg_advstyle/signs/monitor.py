"""Eq. 1-3: nearest-prototype classification, with tests of the distance and the confidence."""

import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple, Self, override

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from ..adaptation import ImageBatch, Monitor, compute_track_threshold
from ..errors import InputError
from .config import MonitorConfig
from .datasets import SignSamples
from .datasets.images import ImageInput, to_tensor
from .datasets.prototypes import UNKNOWN_LABEL
from .splits import SignSplits
from .vpe import VPE, compute_squared_distances

BATCH_SIZE = 128


class UnfamiliarSignWarning(UserWarning):
    """The monitor flagged an image."""


class Calibration(NamedTuple):
    """The parameters that are estimated on clean validation images. The defaults flag nothing.

    Attributes:
        temperature: The divisor of the negative squared distances in the softmax.
        max_distance: The distance threshold.
        min_log_odds: The confidence threshold. As a probability it would round to 1.
        median_distance: The median distance.
        median_log_odds: The median confidence.
    """

    temperature: float = 1.0
    max_distance: float = math.inf
    min_log_odds: float = -math.inf
    median_distance: float = 0.0
    median_log_odds: float = 0.0


class MonitorScores(NamedTuple):
    """The nearest class, its distance and the log odds of its softmax, each of shape (B,)."""

    labels: Tensor
    distances: Tensor
    log_odds: Tensor


@dataclass(frozen=True)
class MonitorPrediction:
    """The monitor's result for one image.

    Attributes:
        label: The class name, or ``"unsure"`` if the image is flagged.
        flagged: Whether the distance or the confidence is beyond its threshold.
        nearest: The class of the nearest prototype.
        distance: The embedding's distance to that class.
        confidence: That class's softmax probability.
    """

    label: str
    flagged: bool
    nearest: str
    distance: float
    confidence: float


def format_flag_warning(predictions: Sequence[MonitorPrediction]) -> str:
    """Return a sentence on the number of flagged predictions, or ``""`` if there is none."""
    flagged_count = sum(prediction.flagged for prediction in predictions)
    return f"{flagged_count} of {len(predictions)} signs look unfamiliar." if flagged_count else ""


def warn_if_flagged(predictions: Sequence[MonitorPrediction]) -> None:
    """Issue one :class:`UnfamiliarSignWarning` if any prediction is flagged."""
    if message := format_flag_warning(predictions):
        # Without a registry, Python shows a repeated warning again and keeps no record of it.
        warnings.warn_explicit(message, UnfamiliarSignWarning, __name__, 0, __name__)


def estimate_temperature(logits: Tensor, labels: Tensor) -> float:
    """Return the T that minimizes the cross-entropy of ``softmax(logits / T)``."""
    # Smoothing by one pseudo-error keeps T above 0 when every label is predicted correctly.
    smoothing = 1 / (len(labels) + 1)

    def compute_loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        return F.cross_entropy(scaled, labels, label_smoothing=smoothing).item()

    return math.exp(minimize_scalar(compute_loss, bounds=(-14, 14), method="bounded").x)


def select_anchors(model: VPE, samples: SignSamples, anchor_count: int) -> Tensor:
    """Return up to ``anchor_count`` embeddings of each class, or with 1 their mean.

    Returns:
        A tensor (classes, N, D), in which a small class repeats its embeddings. A class without
        samples has its prototype's.
    """
    embeddings, labels = model.embed(samples.images), samples.labels.to(model.device)
    count = min(anchor_count, int(labels.bincount().max()))
    anchors = model.embed(model.prototypes.images)[:, None].repeat(1, count, 1)
    for label in labels.unique():
        members = embeddings[labels == label]
        indices = torch.arange(count) * len(members) // count
        anchors[label] = members[indices] if count > 1 else members.mean(0)
    return anchors


def _build_scores(logits: Tensor, distances: Tensor) -> MonitorScores:
    max_logits, labels = logits.max(1)
    other_logits = logits.scatter(1, labels[:, None], -math.inf)
    return MonitorScores(labels, distances, max_logits - other_logits.logsumexp(1))


class SignMonitor(Monitor[MonitorPrediction]):
    """Classifies signs, and flags unfamiliar ones. New weights require a new monitor.

    Args:
        model: The classifier.
        calibration: The temperature and the thresholds.
        anchors: Embeddings (classes, N, D). An image's distance is to the nearest of its class. By
            default they are the prototypes', from which the class and the confidence always come.
    """

    def __init__(self, model: VPE, calibration: Calibration, anchors: Tensor | None = None) -> None:
        self.model, self.calibration = model, calibration
        self.prototype_embeddings = model.embed(model.prototypes.images)
        anchors = self.prototype_embeddings[:, None] if anchors is None else anchors
        self.anchors = anchors.to(model.device)

    @classmethod
    def from_splits(cls, model: VPE, splits: SignSplits, config: MonitorConfig) -> Self:
        """Calibrate a monitor on ``splits.validation``.

        Raises:
            InputError: There are too few validation images for ``config.false_alarm_rate``.
        """
        config.check_validation_size(len(splits.validation))
        anchors = None
        if config.centroids:
            anchors = select_anchors(model, splits.train, config.anchor_count)
        monitor = cls(model, Calibration(), anchors)
        logits, distances = monitor._compute_logits_and_distances(splits.validation.images)
        temperature = estimate_temperature(logits, splits.validation.labels)
        log_odds = _build_scores(logits / temperature, distances).log_odds
        track_count = len(splits.validation.tracks.unique())

        def compute_limit(scores: Tensor, ratio: float) -> float:
            rate = ratio * config.false_alarm_rate
            return compute_track_threshold(scores, track_count, rate) if rate else math.inf

        monitor.calibration = Calibration(
            temperature,
            compute_limit(distances, 1 - config.confidence_ratio),
            -compute_limit(-log_odds, config.confidence_ratio),
            distances.median().item(),
            log_odds.median().item(),
        )
        return monitor

    def __call__(self, images: Iterable[ImageInput]) -> list[MonitorPrediction]:
        """Classify files or RGB ``uint8`` arrays, each a crop of one sign.

        Each batch with a flagged image issues an :class:`UnfamiliarSignWarning`.
        """
        predictions = []
        for batch in self.iter_batches(images):
            batch_predictions = self.predict_batch(batch)
            warn_if_flagged(batch_predictions)
            predictions += batch_predictions
        return predictions

    def iter_batches(
        self, images: Iterable[ImageInput], batch_size: int = BATCH_SIZE
    ) -> Iterator[Tensor]:
        """Yield files or RGB arrays as letterboxed ``uint8`` batches (B, 3, size, size)."""
        if isinstance(images, str) or not isinstance(images, Iterable):
            raise InputError(f"images must be a list of paths or arrays, got {images!r}.")
        return map(to_tensor, batched(map(self.model.letterbox, images), batch_size))

    @override
    def predict_batch(self, images: ImageBatch) -> list[MonitorPrediction]:
        batch = images if isinstance(images, Tensor) else torch.stack(list(images))
        scores, names = self.compute_scores(batch), self.model.prototypes.names
        flags, confidences = self.compute_flags(scores), scores.log_odds.sigmoid()
        columns = (flags, scores.labels, scores.distances, confidences)
        return [
            MonitorPrediction(
                UNKNOWN_LABEL if flagged else names[label], flagged, names[label], *values
            )
            for flagged, label, *values in zip(*(column.tolist() for column in columns))
        ]

    def compute_scores(self, images: Tensor) -> MonitorScores:
        """Compute the scores of letterboxed ``uint8`` images, on the CPU."""
        logits, distances = self._compute_logits_and_distances(images)
        return _build_scores(logits / self.calibration.temperature, distances)

    def compute_flags(self, scores: MonitorScores) -> Tensor:
        """Return a mask of the scores that are beyond either threshold, or NaN."""
        is_within_distance = scores.distances <= self.calibration.max_distance
        return ~(is_within_distance & (scores.log_odds >= self.calibration.min_log_odds))

    def compute_novelty(self, scores: MonitorScores) -> Tensor:
        """Return the larger of both scores, scaled to 0 at the median and 1 at the threshold."""
        _, max_distance, min_log_odds, median_distance, median_log_odds = self.calibration
        novelty = (scores.distances - median_distance) / max(max_distance - median_distance, 1e-9)
        if min_log_odds == -math.inf:
            return novelty
        scale = max(median_log_odds - min_log_odds, 1e-9)
        return novelty.maximum((median_log_odds - scores.log_odds) / scale)

    def _compute_logits_and_distances(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the negative squared prototype distances, and the nearest class's distance."""
        logits, distances = [], []
        for embeddings in self.model.embed(images).split(BATCH_SIZE):
            logits.append(-compute_squared_distances(embeddings, self.prototype_embeddings))
            offsets = self.anchors[logits[-1].argmax(1)].sub_(embeddings[:, None])
            distances.append(offsets.norm(dim=2).amin(1))
        return torch.cat(logits).cpu().double(), torch.cat(distances).cpu().double()
