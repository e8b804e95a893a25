"""Segmenting image and video files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, nullcontext, suppress
from pathlib import Path

import cv2
import numpy as np
from tqdm import tqdm

from ..core.failures import record_failure
from ..core.filesystem import write_bytes, write_json
from ..core.outputs import reserve_outputs
from ..core.parallel import consume_in_thread, prefetch_items, submit_ahead
from ..core.progress import show_progress
from ..data.frames import is_video
from ..data.image_files import read_header
from ..data.input_pipeline import PackedImage
from ..data.video import Frame, open_video_writer, read_frames
from ..engine.task import InferenceOptions, InferenceResult
from ..errors import InputError, WriteError
from ..reports.images import overlay_mask, to_display_rgb
from .predictor import MAX_WHOLE_PIXELS
from .segmenter import Segmenter
from .segmentor import DGSegmentor

_MASKS, _OVERLAYS, _CONFIDENCE = OUTPUTS = ("masks", "overlays", "confidence")

type _Maps = dict[str, np.ndarray]
"""The mask of an image, and its confidence if that is requested, by the output's name."""


def segment_files(
    model: DGSegmentor,
    files: Mapping[str, Path],
    source: Path,
    output_directory: Path,
    options: InferenceOptions,
) -> InferenceResult:
    """Write the outputs of ``options`` for ``files``, whose keys are relative to ``source``."""
    job = _SegmentationJob(Segmenter(model), files, output_directory, options)
    inputs = [source, *files.values(), *model.input_paths]
    # Reserve all outputs, so that those of an earlier model are archived.
    with reserve_outputs(output_directory, directories=OUTPUTS, inputs=inputs):
        if _MASKS in job.outputs:
            write_json(output_directory / _MASKS / "classes.json", model.dataset_meta)
        return job.run()


class _SegmentationJob:
    """Runs the network in the calling thread, while other threads read and write the files."""

    def __init__(
        self,
        segmenter: Segmenter,
        files: Mapping[str, Path],
        output_directory: Path,
        options: InferenceOptions,
    ) -> None:
        self.outputs = (_MASKS, _OVERLAYS) if options.outputs is None else options.outputs
        if not self.outputs or not set(self.outputs) <= set(OUTPUTS):
            raise InputError(
                f"--outputs takes any of {', '.join(OUTPUTS)}, not {','.join(self.outputs)!r}."
            )
        self.segmenter, self.output_directory = segmenter, output_directory
        self.frame_stride = options.frame_stride
        self.output_names = _get_output_names(files)
        self.bgr_palette = [color[::-1] for color in segmenter.model.dataset_meta["palette"]]
        self.result = InferenceResult(output_directory)

    def run(self) -> InferenceResult:
        file_count, large_images = len(self.output_names), list[Path]()
        with show_progress(None, "files", file_count, disable=file_count == 1) as progress:
            images = (path for path in self.output_names if not is_video(path))
            self._segment_images(images, progress, large_images)
            for path in filter(is_video, self.output_names):
                with record_failure(path, self.result.failures):
                    self._segment_video(path)
                    self.result.completed.append(path)
                progress.update()
            # Last and one at a time: if the system kills the process, the other results exist.
            for path in large_images:
                self._segment_images([path], progress)
        return self.result

    def _segment_images(
        self, paths: Iterable[Path], progress: tqdm, deferred_paths: list[Path] | None = None
    ) -> None:
        """Segment ``paths``, but only append large images to ``deferred_paths`` if it is given."""

        def read_image(path: Path) -> tuple[np.ndarray, PackedImage] | None:
            if deferred_paths is not None and _is_large_image(path):
                return None
            image = self.segmenter.pipeline.image_reader.read_image(path)
            return image, self.segmenter.pipeline(image)

        def predict_images() -> Iterator[tuple[Path, np.ndarray, _Maps]]:
            for path, future in submit_ahead(read_image, paths):
                with record_failure(path, self.result.failures):
                    if loaded := future.result():
                        yield path, loaded[0], self._predict_maps(loaded[1])
                    elif deferred_paths is not None:
                        deferred_paths.append(path)
                        continue
                progress.update()

        def write_outputs(prediction: tuple[Path, np.ndarray, _Maps]) -> None:
            path, image, maps = prediction
            name = self.output_names[path]
            self._write_maps(name, maps)
            if _OVERLAYS in self.outputs:
                overlay = self._draw_overlay(image, maps[_MASKS])
                _write_image(self.output_directory / _OVERLAYS / f"{name}.jpg", overlay)

        for (path, _, _), future in submit_ahead(write_outputs, predict_images()):
            with record_failure(path, self.result.failures):
                future.result()
                self.result.completed.append(path)

    def _segment_video(self, path: Path) -> None:
        name, pipeline = self.output_names[path], self.segmenter.pipeline
        has_overlay = _OVERLAYS in self.outputs

        def pack_frame(frame: Frame) -> PackedImage:
            return pipeline(frame.convert_pixels(pipeline.image_reader))

        def write_maps(prediction: tuple[int, Frame, _Maps]) -> Frame:
            index, frame, maps = prediction
            self._write_maps(f"{name}/{index * self.frame_stride:06d}", maps)
            if not has_overlay:
                return frame
            return frame._replace(pixels=self._draw_overlay(frame.pixels, maps[_MASKS]))

        with ExitStack() as stack:
            write_frame = stack.enter_context(
                open_video_writer(self.output_directory / _OVERLAYS / f"{name}.mp4")
                if has_overlay
                else nullcontext(lambda frame: None)
            )
            frames = prefetch_items(read_frames(path, pipeline.image_reader, self.frame_stride))
            stack.callback(frames.close)
            progress = show_progress(frames, path.name, unit=" frames")
            predictions = (
                (index, frame, self._predict_maps(future.result()))
                for index, (frame, future) in enumerate(submit_ahead(pack_frame, progress))
            )
            jobs = stack.enter_context(closing(submit_ahead(write_maps, predictions)))
            consume_in_thread(write_frame, (future.result() for _, future in jobs))

    def _predict_maps(self, packed: PackedImage) -> _Maps:
        if _CONFIDENCE in self.outputs:
            return dict(zip((_MASKS, _CONFIDENCE), self.segmenter.predict_confidence(packed)))
        return {_MASKS: self.segmenter.predict_mask(packed)}

    def _write_maps(self, name: str, maps: _Maps) -> None:
        for output in maps.keys() & self.outputs:
            _write_image(self.output_directory / output / f"{name}.png", maps[output])

    def _draw_overlay(self, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
        if self.segmenter.pipeline.image_reader.color_type != "color":
            image = cv2.cvtColor(to_display_rgb(image), cv2.COLOR_RGB2BGR)
        return overlay_mask(image, mask, self.bgr_palette)


def _get_output_names(files: Mapping[str, Path]) -> dict[Path, str]:
    """Return the output name of each file, which keeps its suffix only to avoid a collision."""
    stems = {name: os.path.splitext(name)[0] for name in files}
    use_counts = Counter(text.lower() for text in [*stems, *stems.values()])
    directories = {os.path.dirname(name).lower() for name in files}
    output_names = {}
    for name, path in files.items():
        key = stems[name].lower()
        # The masks of a video go into a directory, which would collide with that of its frames.
        has_collision = use_counts[key] > 1 or (is_video(path) and key in directories)
        output_names[path] = name if has_collision else stems[name]
    return output_names


def _is_large_image(path: Path) -> bool:
    with suppress(InputError, MemoryError):  # reading the pixels reports the error
        header = read_header(path)
        return header.width * header.height > MAX_WHOLE_PIXELS
    return False


def _write_image(path: Path, pixels: np.ndarray) -> None:
    is_encoded, content = cv2.imencode(path.suffix, pixels)
    if not is_encoded:
        raise WriteError(
            f"Cannot write {path}: its format does not support the shape {pixels.shape}."
        )
    write_bytes(path, content.tobytes())
