"""The throughput of ``infer`` on files, against that of the network on decoded images."""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path
from timeit import timeit

import cv2
import numpy as np
import torch
from mmseg.registry import MODELS

from ..apis import Segmenter, load_config, load_model, run_inference
from ..core.filesystem import write_bytes
from ..data.video import Frame, open_video_writer
from ..errors import InputError
from ..segmentation.datasets.synthetic import write_scenes
from .table import Measurement

_CONFIGS = ("small/best.py", "small/edge.py")
_SIZE = (360, 640)
_FRAME_COUNT = 60
_FRAME_DURATION = Fraction(1, 30)


def measure_inference(scratch_directory: Path, round_count: int) -> Iterator[Measurement]:
    """Yield the wall-clock seconds per frame of each variant, which are interleaved in rounds."""
    directory = scratch_directory / "infer"
    write_scenes(directory / "scene", 1, size=_SIZE)
    scene = cv2.imread(str(directory / "scene/images/00001.png"))
    frames = [np.roll(scene, 4 * index, 1) for index in range(_FRAME_COUNT)]
    with open_video_writer(directory / "video.mp4") as write_frame:
        for index, pixels in enumerate(frames):
            write_frame(Frame(pixels, index * _FRAME_DURATION, _FRAME_DURATION))
            content = cv2.imencode(".jpg", pixels)[1].tobytes()
            write_bytes(directory / f"images/{index:05d}.jpg", content)
    for config in _CONFIGS:
        work = f"infer, {Path(config).with_suffix('')}, {_SIZE[1]}x{_SIZE[0]}"
        for variant, seconds in _time_variants(config, directory, frames, round_count).items():
            yield Measurement(work, variant, seconds)


def _time_variants(
    config: str, directory: Path, frames: list[np.ndarray], round_count: int
) -> dict[str, list[float]]:
    checkpoint = directory / "weights.pth"
    torch.save(MODELS.build(load_config(config).model).state_dict(), checkpoint)
    model = load_model(config, checkpoint)
    segmenter = Segmenter(model)
    packed_frames = [segmenter.pipeline(pixels) for pixels in frames]

    def segment_files(source: str, output_directory: Path) -> None:
        if failures := run_inference(model, directory / source, output_directory / source).failures:
            raise InputError(failures[0])

    variants: dict[str, Callable[[Path], object]] = {
        "network alone": lambda _: [segmenter.predict_mask(packed) for packed in packed_frames],
        "infer, directory": partial(segment_files, "images"),
        "infer, video": partial(segment_files, "video.mp4"),
    }
    segmenter.predict_mask(packed_frames[0])  # warm-up
    seconds: dict[str, list[float]] = {name: [] for name in variants}
    for round_index in range(round_count):
        output_directory = directory / f"{Path(config).stem}_{round_index}"
        for name, run in variants.items():
            seconds[name].append(timeit(partial(run, output_directory), number=1) / len(frames))
    return seconds
