"""Scoring and flagging the frames of a segmentor."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self, override

import numpy as np
import torch
from torch import Tensor

from ...adaptation import ImageBatch, Monitor, check_calibration_size, compute_threshold
from ...data.input_pipeline import ImageLike, PackedImage
from ...engine.source_validation import build_source_validation_dataset
from ...engine.wrapper import DGWrapper
from ...errors import InputError
from ..segmenter import Segmenter
from .calibration import MAX_IMAGE_COUNT, Calibration, fit_calibration
from .statistics import compute_frame_statistics


@dataclass(frozen=True)
class FramePrediction:
    """A monitor's result for one frame.

    Attributes:
        flagged: Whether ``score`` is above the monitor's threshold, or the frame is ``blank``.
        score: 0 for a typical source image. It ranks frames, and estimates no accuracy.
        uncertainty: 1 minus the IoU that the model's own probabilities imply.
        distance: The difference of the classes' layout to the nearest source image's, up to 1.
        blank: Whether the frame is noise or one color, or its logits are not finite.
        layout: The classes' distribution in horizontal bands.
        logits: The segmentor's output, (classes, h, w).
    """

    flagged: bool
    score: float
    uncertainty: float
    distance: float
    blank: bool
    layout: np.ndarray = field(repr=False, compare=False)
    logits: Tensor = field(repr=False, compare=False)

    def to_json(self) -> dict[str, bool | float]:
        """Return the flags and the rounded scores."""
        scores = {key: round(getattr(self, key), 4) for key in ("score", "uncertainty", "distance")}
        return dict(flagged=self.flagged, **scores, blank=self.blank)


class SegmentationMonitor(Monitor[FramePrediction]):
    """Flags the frames whose predictions are less certain or less typical than the source's.

    Raises:
        InputError: ``calibration`` has too few images for ``false_alarm_rate``.
    """

    def __init__(
        self, segmenter: Segmenter, calibration: Calibration, false_alarm_rate: float
    ) -> None:
        self.segmenter, self.calibration = segmenter, calibration
        self.false_alarm_rate = false_alarm_rate
        scores = torch.from_numpy(calibration.compute_source_scores())
        _check_rate(len(scores), false_alarm_rate)
        self.threshold = compute_threshold(scores, false_alarm_rate)

    @classmethod
    def from_model(
        cls,
        model: DGWrapper,
        false_alarm_rate: float = 0.05,
        calibration: str | Path | None = None,
    ) -> Self:
        """Calibrate a monitor on the config's source validation data.

        Args:
            model: A segmentor from :func:`load_model`.
            false_alarm_rate: The probability with which a new source image may be flagged.
            calibration: The ``calibration.json`` of an earlier run, which replaces the data.

        Raises:
            InputError: The data or the file is unusable, or has too few images for the rate.
        """
        segmenter = Segmenter(model)
        if calibration is not None:
            stored = Calibration.read_file(Path(calibration).expanduser(), model)
            return cls(segmenter, stored, false_alarm_rate)
        try:
            dataset = build_source_validation_dataset(model.cfg)
        except InputError as error:
            raise InputError(
                f"The monitor's threshold is fitted on the config's source data. {error}\n"
                "Without that data, give --calibration the calibration.json of an earlier run."
            ) from error
        _check_rate(min(len(dataset), MAX_IMAGE_COUNT), false_alarm_rate)
        return cls(segmenter, fit_calibration(segmenter, dataset), false_alarm_rate)

    def __call__(self, image: ImageLike) -> FramePrediction:
        """Score a path, a PIL image or a BGR array."""
        pipeline = self.segmenter.pipeline
        return self.predict_packed(pipeline(pipeline.load_image(image)))

    def predict_packed(self, packed: PackedImage) -> FramePrediction:
        """Score a result of the segmenter's ``pipeline``."""
        (logits,) = self.segmenter.predict_logits([packed])
        uncertainty, layout, autocorrelation = compute_frame_statistics(packed["inputs"], logits)
        distance = self.calibration.compute_distance(layout)
        score = float(self.calibration.compute_scores(np.array([uncertainty, distance])))
        is_blank = autocorrelation < self.calibration.min_autocorrelation
        is_flagged = is_blank or score > self.threshold
        return FramePrediction(is_flagged, score, uncertainty, distance, is_blank, layout, logits)

    @override
    def predict_batch(self, images: ImageBatch) -> list[FramePrediction]:
        is_gray = self.segmenter.pipeline.image_reader.color_type == "grayscale"
        arrays = (image[0] if is_gray else image.flip(0).permute(1, 2, 0) for image in images)
        return [self(array.numpy()) for array in arrays]


def _check_rate(image_count: int, false_alarm_rate: float) -> None:
    check_calibration_size(image_count, false_alarm_rate, setting="--false-alarm-rate")
