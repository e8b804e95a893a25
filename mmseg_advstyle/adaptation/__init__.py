"""Task-neutral adaptation of a deployed model to unlabeled images.

A task implements :class:`Monitor` and :class:`AdaptationStrategy`, and passes the strategy to an
:class:`AdaptationLoop`. Images are RGB ``uint8`` tensors (3, H, W) of any size.
"""

from .acceptance import AcceptanceCriterion, MaxMetricDrop
from .buffer import BufferConfig, SampleBuffer
from .loop import AdaptationLoop
from .monitor import (
    ImageBatch,
    Monitor,
    Prediction,
    check_calibration_size,
    compute_threshold,
    compute_track_threshold,
)
from .store import RoundRecord, RoundStore
from .strategy import AdaptationStrategy, Candidate, RoundContext
from .trigger import Trigger

__all__ = [
    "AcceptanceCriterion",
    "AdaptationLoop",
    "AdaptationStrategy",
    "BufferConfig",
    "Candidate",
    "ImageBatch",
    "MaxMetricDrop",
    "Monitor",
    "Prediction",
    "RoundContext",
    "RoundRecord",
    "RoundStore",
    "SampleBuffer",
    "Trigger",
    "check_calibration_size",
    "compute_threshold",
    "compute_track_threshold",
]
