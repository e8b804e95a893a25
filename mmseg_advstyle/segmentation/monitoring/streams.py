"""The files that a monitor reads, and the extraction of single frames from them."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import cv2

from ...core.failures import record_failure
from ...core.filesystem import write_bytes
from ...data.discovery import IMAGE_SUFFIXES
from ...data.frames import iter_frames, list_frame_files
from ...data.images import ImageReader
from ...data.streams import list_image_files, poll_files
from ...data.video import VIDEO_SUFFIXES

_POLL_INTERVAL_SECONDS = 1.0


def list_source_files(sources: Sequence[Path], failures: list[str]) -> list[str]:
    """List the images and videos of each source, with ``2.jpg`` before ``10.jpg``."""
    return [
        path
        for source in sources
        for path in sorted(
            map(str, list_frame_files([source], failures).values()), key=_split_digits
        )
    ]


def poll_source_files(
    sources: Sequence[Path], on_error: Callable[[str], object]
) -> Iterator[list[str]]:
    """Yield the new images and videos of ``sources`` at each poll, forever."""
    are_directories, reported_errors = [source.is_dir() for source in sources], set[str]()

    def report_error(message: str) -> None:
        if message not in reported_errors:
            reported_errors.add(message)
            on_error(message)

    def list_files() -> Iterator[str]:
        for source, is_directory in zip(sources, are_directories):
            suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES
            yield from (
                list_image_files(source, report_error, suffixes) if is_directory else [str(source)]
            )

    return (
        sorted(paths, key=_split_digits) for paths in poll_files(list_files, _POLL_INTERVAL_SECONDS)
    )


def extract_frames(
    names: Sequence[str], directory: Path, reader: ImageReader, failures: list[str]
) -> None:
    """Copy images, and write video frames (``<path>#<index>``) as PNG, prefixed by rank."""
    video_frames: dict[str, dict[int, Path]] = defaultdict(dict)
    for rank, name in enumerate(names, 1):
        prefix = f"{rank:0{len(str(len(names)))}}_"
        if (match := re.fullmatch(r"(.+)#(\d+)", name)) and not os.path.exists(name):
            filename = f"{prefix}{Path(match[1]).stem}_{match[2]}.png"
            video_frames[match[1]][int(match[2])] = directory / filename
        else:
            with record_failure(name, failures):
                write_bytes(directory / f"{prefix}{Path(name).name}", Path(name).read_bytes())
    for video, paths in video_frames.items():
        frames = iter_frames({video: Path(video)}, reader, failures)
        for index, (_, pixels) in enumerate(islice(frames, max(paths) + 1)):
            if index in paths:
                write_bytes(paths[index], cv2.imencode(".png", pixels)[1].tobytes())


def _split_digits(path: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path))]
