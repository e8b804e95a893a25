"""Choosing how a model that labels frames for itself is aligned with them.

Channel and batch-norm statistics differ when the lighting does, but also when the content does:
fewer defects, or a camera that sees no sky. Aligning them then creates false detections. A model
is less confident after such an alignment, which needs no label to measure.
"""

import copy
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from torch import Tensor

from ...data.domains import select_evenly_spaced_indices
from ..segmenter import Segmenter
from .batch_norm import adapt_batch_norm, iter_frame_batches
from .pixel_styles import read_packed_frame

_FRAME_COUNT = 24
_MAX_UNCERTAINTY_RATIO = 0.9  # a smaller difference does not outweigh the recipe's choice


class Alignment(NamedTuple):
    """What changes before a model predicts the frames.

    Attributes:
        style: The channel statistics that each frame is given.
        batch_norm_weight: The weight of the frames' statistics in batch norm.
        layer_count: The number of leading batch norms that it applies to, by default all.
    """

    style: Tensor | None = None
    batch_norm_weight: float = 0.0
    layer_count: int | None = None

    def update_model(self, segmenter: Segmenter, paths: Sequence[Path]) -> None:
        """Change the batch-norm statistics of ``segmenter.model``, for the frames in ``paths``."""
        batches = iter_frame_batches(segmenter, paths, self.style)
        adapt_batch_norm(segmenter.model, batches, self.batch_norm_weight, self.layer_count)

    def describe(self) -> str:
        """Return a phrase that names the changes."""
        layers = "the first batch norm" if self.layer_count else "batch norm"
        changes = ["aligned colors"] * (self.style is not None)
        changes += [f"{layers} fitted to them"] * bool(self.batch_norm_weight)
        return " and ".join(changes) or "no change to colors or batch norm"


def select_alignment(segmenter: Segmenter, paths: Sequence[Path], default: Alignment) -> Alignment:
    """Return ``default``, or a smaller change under which the model is clearly more confident."""
    candidates = [Alignment()] if default.style is not None else []
    if default.batch_norm_weight:
        candidates += [Alignment(default.style), Alignment(default.style, 1.0, layer_count=1)]
    if not candidates:
        return default
    paths = [paths[index] for index in select_evenly_spaced_indices(paths, _FRAME_COUNT)]
    limit = _MAX_UNCERTAINTY_RATIO * compute_uncertainty(segmenter, paths, default)
    uncertainties = [compute_uncertainty(segmenter, paths, item) for item in candidates]
    lowest = min(uncertainties)
    return candidates[uncertainties.index(lowest)] if lowest < limit else default


def compute_uncertainty(segmenter: Segmenter, paths: Sequence[Path], alignment: Alignment) -> float:
    """Return the mean of 1 minus each pixel's largest probability. The model is not changed."""
    if alignment.batch_norm_weight:
        segmenter = Segmenter(copy.deepcopy(segmenter.model))
        alignment.update_model(segmenter, paths)
        segmenter = Segmenter(segmenter.model)  # a segmenter folds the statistics when it is built
    frames = (read_packed_frame(segmenter, path, alignment.style) for path in paths)
    logits = (segmenter.predict_logits([frame])[0] for frame in frames)
    return 1 - fmean(values.softmax(0).amax(0).mean().item() for values in logits)
