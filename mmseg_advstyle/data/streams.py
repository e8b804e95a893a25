"""Streams of image paths, in batches that are yielded without waiting to be full."""

import codecs
import os
import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import batched
from pathlib import Path

from ..core.filesystem import get_file_signature
from ..errors import InputError
from .discovery import (
    IMAGE_SUFFIXES,
    describe_directory,
    format_unsupported_files_warning,
    walk_files,
)

type ErrorHandler = Callable[[str], object] | None
"""Receives a message for each subdirectory that cannot be listed. ``None`` raises instead."""


def list_image_files(
    directory: str | Path, on_error: ErrorHandler = None, suffixes: tuple[str, ...] = IMAGE_SUFFIXES
) -> list[str]:
    """Return the sorted paths of the images below ``directory``. Warn of unsupported formats.

    Raises:
        InputError: ``directory`` is not a directory.
    """
    if not os.path.isdir(directory):
        raise InputError(
            f"Expected a directory of images, but {describe_directory(directory)}. Check the path."
        )
    paths = sorted(path for _, path in walk_files(directory, on_error))
    if warning := format_unsupported_files_warning(paths):
        _warn_once(f"{directory}: {warning}")
    return [path for path in paths if path.lower().endswith(suffixes)]


@lru_cache  # a polled directory is listed repeatedly
def _warn_once(message: str) -> None:
    warnings.warn(message, stacklevel=3)


def list_path_batches(
    source: str | Path, batch_size: int, on_error: ErrorHandler = None
) -> Iterator[Sequence[str]]:
    """Return the file ``source``, or the images that the directory ``source`` contains now.

    Raises:
        InputError: There is no image.
    """
    paths = [str(source)] if os.path.isfile(source) else list_image_files(source, on_error)
    if not paths:
        raise InputError(
            f"Found no images: {describe_directory(source)}. Add --follow to wait for new files."
        )
    return batched(paths, batch_size)


def poll_directory(
    directory: str | Path, batch_size: int, on_error: ErrorHandler = None, interval: float = 0.5
) -> Iterator[Sequence[str]]:
    """Yield each new or modified image once it is unchanged for ``interval`` seconds, forever."""
    for paths in poll_files(lambda: list_image_files(directory, on_error), interval):
        yield from batched(paths, batch_size)


def poll_files(list_files: Callable[[], Iterable[str]], interval: float) -> Iterator[list[str]]:
    """Yield, every ``interval`` seconds, the new or modified files that have stopped changing."""
    yielded_signatures: set[tuple[str, int, int]] = set()
    previous_files: dict[tuple[str, int, int], str] = {}
    while True:
        current_files = {}
        for path in list_files():
            with suppress(FileNotFoundError):  # removed since the listing
                current_files[get_file_signature(path)] = path
        stable_files = {
            signature: path
            for signature, path in current_files.items()
            if signature in previous_files and signature not in yielded_signatures
        }
        yielded_signatures = (yielded_signatures & current_files.keys()) | stable_files.keys()
        previous_files = current_files
        yield list(stable_files.values())
        time.sleep(interval)


def read_path_batches(lines: Iterable[bytes], batch_size: int) -> Iterator[Sequence[str]]:
    """Yield the path on each nonblank line of a blocking source, such as standard input."""
    path_queue: queue.Queue[str | None] = queue.Queue(4 * batch_size)

    def read_lines() -> None:
        try:
            for line in lines:
                if line.strip():
                    path_queue.put(os.fsdecode(line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")))
        finally:
            path_queue.put(None)

    threading.Thread(target=read_lines, daemon=True).start()
    batch: list[str] = []
    while (path := path_queue.get()) is not None:
        batch.append(path)
        if len(batch) == batch_size or path_queue.empty():
            yield batch
            batch = []
    if batch:
        yield batch
