"""Monitoring a segmentor on unlabeled frames."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..adaptation import RoundRecord
from ..core.config import ConfigLike
from ..core.failures import record_failure
from ..core.outputs import check_no_overlap, reserve_outputs
from ..core.parallel import submit_ahead
from ..core.validation import check_range
from ..data.frames import iter_frames
from ..data.input_pipeline import PackedImage
from ..engine.console import hide_info_lines
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from ..reports.html import HTML_FILENAME
from ..segmentation.monitoring.calibration import CALIBRATION_FILENAME
from ..segmentation.monitoring.monitor import SegmentationMonitor
from ..segmentation.monitoring.streams import extract_frames, list_source_files, poll_source_files
from ..segmentation.monitoring.summary import (
    LABEL_LIST_FILENAME,
    SUMMARY_FILENAME,
    FramePreview,
    MonitorResult,
)
from ..segmentation.task import TASK as SEGMENTATION
from .monitoring_loop import SegmentationLoop
from .outputs import check_outside_data

_MAX_LABEL_COUNT = 1000
_LOOP_DIRECTORY, _LABEL_DIRECTORY = "loop", "to_label"
_WRITE_INTERVAL_SECONDS = 10


def monitor(
    model: DGWrapper,
    frames: str | Path | Sequence[str | Path],
    output_directory: str | Path | None = None,
    *,
    false_alarm_rate: float = 0.05,
    label_count: int = 20,
    extract: bool = False,
    calibration: str | Path | None = None,
    follow: bool = False,
    adapt: bool = False,
    teacher: tuple[ConfigLike, str | Path] | None = None,
    recipe: str | None = None,
    on_frame: Callable[[dict[str, Any]], object] | None = None,
    on_failure: Callable[[str], object] | None = None,
    on_round: Callable[[RoundRecord], object] | None = None,
) -> MonitorResult:
    """Flag the frames on which a segmentor is likely to fail, as ``advstyle monitor`` does.

    Args:
        model: A segmentor from :func:`load_model`.
        frames: Images, videos, and directories of them.
        output_directory: Receives ``report.html``, ``monitor.json``, ``to_label.txt`` and
            ``calibration.json``. By default nothing is written.
        false_alarm_rate: The probability with which a new source image may be flagged.
        label_count: The number of frames to suggest for labeling.
        extract: Whether to copy those frames to ``to_label/``.
        calibration: The ``calibration.json`` of an earlier run, which replaces the source data.
        follow: Whether to wait for new files. A ``KeyboardInterrupt`` then ends the call normally.
        adapt: Whether to adapt when many frames are flagged. The rounds are stored in ``loop/``,
            from whose current model a later call continues.
        teacher: See :func:`adapt`.
        recipe: See :func:`adapt`.
        on_frame: Receives the content of each frame's JSON line.
        on_failure: Receives a message for each file that fails. The other files are processed.
        on_round: Receives the record of each adaptation round.

    Raises:
        InputError: An argument, the config or the source data is invalid.
    """
    SEGMENTATION.check_config(model.cfg, "monitor")
    check_range("monitor", "label_count", label_count, 1, _MAX_LABEL_COUNT)
    sources = [
        Path(p).expanduser() for p in ([frames] if isinstance(frames, str | Path) else frames)
    ]
    if missing := [source for source in sources if not source.exists()]:
        raise InputError(f"There is no file or directory at {missing[0]}. Check the path.")
    if not sources:
        raise InputError("Give at least one image, video or directory as the frames.")
    if (teacher or recipe) and not adapt:
        raise InputError("--teacher and --recipe have no effect without --adapt.")
    if adapt and calibration:
        raise InputError("--adapt needs the source data in every round. Omit --calibration.")
    directory = None if output_directory is None else Path(output_directory).expanduser()
    if directory is None and (adapt or extract):
        raise InputError("`adapt` and `extract` need an output_directory.")
    failures: list[str] = []
    paths = [] if follow else list_source_files(sources, failures)

    with hide_info_lines(), ExitStack() as stack:
        loop = None
        if directory:
            check_outside_data(model.cfg, directory)
            check_no_overlap([directory / _LOOP_DIRECTORY], sources)
        if directory and adapt:
            settings = false_alarm_rate, teacher, recipe
            loop = stack.enter_context(
                SegmentationLoop(model, directory / _LOOP_DIRECTORY, *settings)
            )
            frame_monitor = loop.monitor
        else:
            frame_monitor = SegmentationMonitor.from_model(model, false_alarm_rate, calibration)
        result = MonitorResult(frame_monitor, label_count)
        job = _MonitorJob(result, loop, directory, on_frame, on_failure, on_round, failures)
        if directory:
            files = [HTML_FILENAME, SUMMARY_FILENAME, LABEL_LIST_FILENAME]
            # A loop stores its calibrations by round, and a given file may be this very output.
            files += [] if adapt or calibration else [CALIBRATION_FILENAME]
            inputs = [*sources, *model.input_paths]
            stack.enter_context(
                reserve_outputs(
                    directory, files=files, directories=[_LABEL_DIRECTORY], inputs=inputs
                )
            )
            if CALIBRATION_FILENAME in files:
                frame_monitor.calibration.write_file(directory / CALIBRATION_FILENAME)
            stack.callback(result.write_files, directory)
        try:
            job.run(poll_source_files(sources, failures.append) if follow else [paths])
        except KeyboardInterrupt:
            if not follow:
                raise
        if directory and extract:
            reader = frame_monitor.segmenter.pipeline.image_reader
            names = result.list_frames_to_label()
            extract_frames(names, directory / _LABEL_DIRECTORY, reader, failures)
            job.report_failures()
    return result


@dataclass
class _MonitorJob:
    """Runs the network in the calling thread, while other threads read and reduce the frames."""

    result: MonitorResult
    loop: SegmentationLoop | None
    directory: Path | None
    on_frame: Callable[[dict[str, Any]], object] | None
    on_failure: Callable[[str], object] | None
    on_round: Callable[[RoundRecord], object] | None
    failures: list[str]
    _written_count: int = 0
    _write_time: float = field(default_factory=time.monotonic)

    def run(self, path_batches: Iterable[list[str]]) -> None:
        pipeline = self.result.monitor.segmenter.pipeline

        def prepare_frame(frame: tuple[str, np.ndarray]) -> tuple[PackedImage, FramePreview]:
            return pipeline(frame[1]), FramePreview.from_pixels(*frame)

        for paths in path_batches:
            files = {path: Path(path) for path in paths}
            frames = iter_frames(files, pipeline.image_reader, self.failures)
            with closing(submit_ahead(prepare_frame, frames)) as futures:
                for (name, pixels), future in futures:
                    self._process_frame(name, pixels, future.result)
                    self._publish_progress()
            self._publish_progress()

    def report_failures(self) -> None:
        while self.failures:
            self.result.add_failure(message := self.failures.pop(0))
            if self.on_failure:
                self.on_failure(message)

    def _process_frame(
        self, name: str, pixels: np.ndarray, read: Callable[[], tuple[PackedImage, FramePreview]]
    ) -> None:
        prediction, result, loop = None, self.result, self.loop
        with record_failure(name, self.failures):
            packed, preview = read()
            prediction = result.monitor.predict_packed(packed)
        if prediction is None:
            return
        result.add_frame(preview, prediction)
        if self.on_frame:
            round_entry = dict(round=loop.store.current_index) if loop else {}
            self.on_frame(dict(frame=name, **prediction.to_json(), **round_entry))
        if loop and not prediction.blank and (record := loop.add_frame(pixels, prediction.flagged)):
            result.add_round(record, loop.monitor)
            if self.on_round:
                self.on_round(record)

    def _publish_progress(self) -> None:
        """Report new failures, and update the files if they are outdated."""
        self.report_failures()
        count = self.result.frame_count + self.result.failure_count
        is_due = time.monotonic() > self._write_time + _WRITE_INTERVAL_SECONDS
        if self.directory and is_due and count != self._written_count:
            self.result.write_files(self.directory)
            self._written_count, self._write_time = count, time.monotonic()
