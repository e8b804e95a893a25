"""The summary of a monitored stream, whose size does not depend on the stream's length."""

from collections import deque
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from ...adaptation import RoundRecord
from ...adaptation.frame_selection import compute_thumbnail, find_rejection
from ...core import formats
from ...core.filesystem import write_json, write_text
from ...engine.examples import encode_image
from ...engine.source_validation import NOT_HELD_OUT_WARNING
from ...ops.upsampling import compute_upsampled_argmax
from ...reports.html import HTML_FILENAME, render_page
from ...reports.images import colorize_mask, resize_longer_side, to_display_rgb
from .monitor import FramePrediction, SegmentationMonitor
from .selection import LabelCandidate, LabelSelector

SUMMARY_FILENAME = "monitor.json"
LABEL_LIST_FILENAME = "to_label.txt"

_MAX_INTERVAL_COUNT = 256
_WORST_COUNT = 8
_MAX_FAILURE_COUNT = 100
_PICTURE_SIZE = 320


class FramePreview(NamedTuple):
    """A frame's name, its ``compute_thumbnail``, and a data URI with its height and width."""

    name: str
    thumbnail: np.ndarray
    picture: str
    picture_size: tuple[int, ...]

    @classmethod
    def from_pixels(cls, name: str, pixels: np.ndarray) -> Self:
        """Reduce an array of the model's image reader."""
        stride = max(max(pixels.shape[:2]) // (2 * _PICTURE_SIZE), 1)
        rgb = resize_longer_side(to_display_rgb(pixels[::stride, ::stride]), _PICTURE_SIZE)
        return cls(name, compute_thumbnail(rgb), encode_image(rgb, "jpeg"), rgb.shape[:2])


@dataclass
class _Interval:
    """Consecutive frames, with the sums of their flags, scores and thresholds."""

    first_frame: str
    totals: np.ndarray  # the frame count first


class _WorstFrame(NamedTuple):
    score: float
    preview: FramePreview
    mask_picture: str


class MonitorResult:
    """What a monitor has seen.

    Attributes:
        monitor: The monitor that scored the last frame.
        frame_count: The number of frames.
        flagged_count: The number of flagged frames, including the blank ones.
        blank_count: The number of frames of noise or of one color.
        failure_count: The number of files that could not be processed.
        failures: The messages of the last 100 of those.
        rounds: The number of earlier frames and a sentence, for each adaptation round.
    """

    def __init__(self, monitor: SegmentationMonitor, label_count: int) -> None:
        self.monitor = monitor
        self.frame_count = self.flagged_count = self.blank_count = self.failure_count = 0
        self.failures: deque[str] = deque(maxlen=_MAX_FAILURE_COUNT)
        self.rounds: list[tuple[int, str]] = []
        self._selector = LabelSelector(label_count)
        self._intervals: list[_Interval] = []
        self._interval_length = 1
        self._worst_frames: list[_WorstFrame] = []

    def add_frame(self, preview: FramePreview, prediction: FramePrediction) -> None:
        """Record the next frame."""
        self._extend_timeline(preview.name, prediction)
        self.frame_count += 1
        self.flagged_count += prediction.flagged
        self.blank_count += prediction.blank
        if not prediction.blank:
            self._update_worst_frames(preview, prediction)
            statistics = prediction.uncertainty, prediction.layout
            self._selector.add_candidate(
                LabelCandidate(preview.name, *statistics, preview.thumbnail, preview.picture)
            )

    def add_round(self, record: RoundRecord, monitor: SegmentationMonitor) -> None:
        """Record an adaptation round, after which ``monitor`` scores the frames."""
        outcome = f"round {record.index} was {'accepted' if record.accepted else 'rejected'}."
        self.rounds.append((self.frame_count, " ".join([outcome, *record.notes])))
        self.monitor = monitor

    def add_failure(self, message: str) -> None:
        """Record a file that could not be processed."""
        self.failure_count += 1
        self.failures.append(message)

    def list_frames_to_label(self) -> list[str]:
        """List the frames that are most worth labeling, the best first."""
        return [candidate.name for candidate in self._selector.select_frames()]

    def to_json(self) -> dict[str, Any]:
        """Return the content of ``monitor.json``."""
        calibration = self.monitor.calibration
        return formats.MONITOR_SUMMARY.add_version(
            frames=self.frame_count,
            flagged=self.flagged_count,
            blank=self.blank_count,
            failed_files=self.failure_count,
            failures=list(self.failures),
            false_alarm_rate=self.monitor.false_alarm_rate,
            threshold=self.monitor.threshold,
            source_images=len(calibration.uncertainties),
            is_source_held_out=calibration.is_held_out,
            timeline=[_describe_interval(interval) for interval in self._intervals],
            rounds=[dict(frame_index=index, outcome=text) for index, text in self.rounds],
            worst=[dict(frame=item.preview.name, score=item.score) for item in self._worst_frames],
            to_label=self.list_frames_to_label(),
        )

    def build_page_content(self) -> dict[str, Any]:
        """Return the variable ``monitoring`` of the template ``reports/monitoring.html``."""
        metainfo = self.monitor.segmenter.model.dataset_meta
        colors = [bytes(map(int, color)).hex() for color in metainfo["palette"]]
        return dict(
            self.to_json(),
            warning=None if self.monitor.calibration.is_held_out else NOT_HELD_OUT_WARNING,
            worst=self._worst_frames,
            to_label=self._selector.select_frames(),
            class_colors=dict(zip(metainfo["classes"], colors)),
        )

    def write_files(self, directory: Path) -> None:
        """Write the summary, the list of frames to label, and the page."""
        summary = self.to_json()
        write_json(directory / SUMMARY_FILENAME, summary)
        names = "".join(f"{name}\n" for name in summary["to_label"])
        write_text(directory / LABEL_LIST_FILENAME, names)
        template = Path(__file__).with_name("monitor.html")
        render_page(template, directory / HTML_FILENAME, monitoring=self.build_page_content())

    def _extend_timeline(self, name: str, prediction: FramePrediction) -> None:
        if self.frame_count == _MAX_INTERVAL_COUNT * self._interval_length:
            self._interval_length *= 2
            self._intervals = [
                _Interval(first.first_frame, first.totals + second.totals)
                for first, second in batched(self._intervals, 2)
            ]
        if self.frame_count % self._interval_length == 0:
            self._intervals.append(_Interval(name, np.zeros(4)))
        values = 1, prediction.flagged, prediction.score, self.monitor.threshold
        self._intervals[-1].totals += values

    def _update_worst_frames(self, preview: FramePreview, prediction: FramePrediction) -> None:
        """Keep the highest scores, with one frame of each group of near-duplicates."""
        higher = [item for item in self._worst_frames if item.score >= prediction.score]
        thumbnails = [item.preview.thumbnail for item in higher]
        if len(higher) == _WORST_COUNT or find_rejection(preview.thumbnail, thumbnails):
            return
        lower = [
            item
            for item in self._worst_frames[len(higher) :]
            if not find_rejection(item.preview.thumbnail, [preview.thumbnail])
        ]
        model = self.monitor.segmenter.model
        logits, size = prediction.logits[None], preview.picture_size
        mask = compute_upsampled_argmax(logits, size, model.align_corners)[0].cpu().numpy()
        picture = encode_image(colorize_mask(mask, model.dataset_meta["palette"]), "png")
        frame = _WorstFrame(prediction.score, preview, picture)
        self._worst_frames = [*higher, frame, *lower][:_WORST_COUNT]


def _describe_interval(interval: _Interval) -> dict[str, Any]:
    frame_count, flagged_count, score_sum, threshold_sum = interval.totals.tolist()
    return dict(
        first_frame=interval.first_frame,
        frames=int(frame_count),
        flagged=int(flagged_count),
        score=score_sum / frame_count,
        threshold=threshold_sum / frame_count,
    )
