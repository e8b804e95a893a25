"""Atomic, checked writes: a file has its old content or all of the new, and a failure raises."""

import errno
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, override

from ..errors import WriteError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

PARTIAL_SUFFIX = ".partial"
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def report_write_errors(path: str | Path) -> Iterator[None]:
    """Convert an ``OSError`` in the block to a ``WriteError`` that names ``path`` and the cause."""
    try:
        yield
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


class _CheckedFile(io.FileIO):
    """Stores the error of a failed write, which libraries such as PyTorch replace or discard."""

    error: OSError | None = None

    @override
    def write(self, content: "ReadableBuffer", /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.error = error
            raise

    @override
    def fileno(self) -> int:
        # Given a descriptor, NumPy and Pillow write to it directly, and can miss a short write.
        raise io.UnsupportedOperation("fileno")

    def sync(self) -> None:
        os.fsync(super().fileno())


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Open a seekable temporary file, and rename it to ``path`` once it is complete and on disk.

    Parent directories are created. An existing file is replaced, so reserve a path that the user
    chose with :func:`~mmseg_advstyle.core.outputs.reserve_outputs` first.

    Raises:
        WriteError: If any part of the write fails. ``path`` is then unchanged.
    """
    path = Path(path)
    # The name is truncated so that the temporary one stays within the limit of 255 bytes.
    partial_path = path.parent / f".{path.name[:40]}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    create_directory(path.parent)
    with report_write_errors(path):
        raw_file = _CheckedFile(partial_path, "x")
    try:
        file = io.BufferedWriter(raw_file)
        try:
            yield file
        except Exception:
            if raw_file.error is None:
                raise
        with report_write_errors(path):
            if raw_file.error is not None:
                raise raw_file.error
            file.flush()
            raw_file.sync()
            raw_file.close()
            partial_path.replace(path)
    finally:
        with suppress(OSError):
            raw_file.close()
        partial_path.unlink(missing_ok=True)


def create_directory(directory: str | Path) -> None:
    """Create ``directory`` and its parents, or raise a ``WriteError``."""
    with report_write_errors(f"into the directory {directory}"):
        Path(directory).mkdir(parents=True, exist_ok=True)


def write_bytes(path: str | Path, content: bytes) -> None:
    """Write ``content`` atomically."""
    with atomic_write(path) as file:
        file.write(content)


def write_text(path: str | Path, text: str) -> None:
    """Write UTF-8 text atomically. The undecodable bytes of a file name are escaped."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def write_json(path: str | Path, content: object) -> None:
    """Write strict JSON atomically."""
    write_text(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left in ``directory``."""
    for path in directory.glob(f".*{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"):
        path.unlink(missing_ok=True)


def get_cache_directory() -> Path:
    """Return the user's cache directory of this package, which need not exist."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mmseg-advstyle")


def compute_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_signature(path: str | Path) -> tuple[str, int, int]:
    """Return the absolute path, size and modification time by which a cache identifies a file."""
    stat_result = os.stat(path)
    return os.path.abspath(path), stat_result.st_size, stat_result.st_mtime_ns
