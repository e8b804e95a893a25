"""Listing and decoding unlabeled frames: images, videos and directories of them."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from mmengine.logging import print_log

from ..core.failures import record_failure
from ..core.parallel import submit_ahead
from ..errors import InputError
from .discovery import (
    IMAGE_SUFFIXES,
    describe_directory,
    format_unsupported_files_warning,
    walk_files,
)
from .images import ImageReader
from .video import VIDEO_SUFFIXES, read_frames


def is_video(path: Path) -> bool:
    """Return whether ``path`` has the suffix of a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def list_frame_files(
    sources: Sequence[str | Path], failures: list[str] | None = None
) -> dict[str, Path]:
    """Return each image and video in ``sources`` once, by its relative name.

    Args:
        sources: Files and directories. Names are relative to the common parent of several sources.
        failures: Receives a message for each subdirectory that cannot be listed. By default, that
            is an error.

    Raises:
        InputError: A source contains no image or video.
    """
    paths = [Path(source).expanduser() for source in sources]
    root = os.path.commonpath([os.path.abspath(p.parent if p.is_file() else p) for p in paths])
    return {
        Path(os.path.relpath(file, root)).as_posix(): file
        for path in paths
        for file in _list_source(path, failures)
    }


def _list_source(source: Path, failures: list[str] | None) -> list[Path]:
    if source.is_file():
        return [source]
    on_error = None if failures is None else failures.append
    entries = sorted(walk_files(str(source), on_error=on_error)) if source.is_dir() else []
    if warning := format_unsupported_files_warning(path for _, path in entries):
        print_log(f"{source}: {warning}", "current", logging.WARNING)
    suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES
    files = [Path(path) for name, path in entries if name.lower().endswith(suffixes)]
    if not files:
        raise InputError(f"Found no image or video: {describe_directory(source)}.")
    return files


def iter_frames(
    files: Mapping[str, Path], image_reader: ImageReader, failures: list[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the pixels of each image, and of each video frame as ``<name>#<index>``.

    Other threads decode the images ahead. A file that cannot be read adds a message to
    ``failures``, and does not stop the others.
    """

    def read_image(name: str) -> np.ndarray | None:
        return None if is_video(files[name]) else image_reader.read_image(files[name])

    for name, future in submit_ahead(read_image, files):
        with record_failure(files[name], failures):
            if (image := future.result()) is not None:
                yield name, image
                continue
            for index, frame in enumerate(read_frames(files[name], image_reader)):
                yield f"{name}#{index}", frame.convert_pixels(image_reader)
