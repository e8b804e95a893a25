"""Reserving output paths: inputs and users' files are refused, earlier results are archived."""

import hashlib
import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..errors import InputError, WriteError
from .filesystem import (
    compute_digest,
    create_directory,
    report_write_errors,
    write_bytes,
    write_text,
)
from .locks import lock_file

ARCHIVE_DIRECTORY = "previous"
_MARKER_FILENAME = ".made-by-advstyle"
_DIGEST_DIRECTORY = ".advstyle"
_PENDING_DIGEST = ""  # the digest of a file that is being written; it needs no disk space


@contextmanager
def reserve_outputs(
    directory: str | Path,
    *,
    files: Sequence[str] = (),
    directories: Sequence[str] = (),
    inputs: Iterable[str | Path] = (),
) -> Iterator[Path]:
    """Check, lock and clear the paths that a command writes in ``directory``.

    Earlier results under these names move to ``directory/previous/<time>``, with a message. Other
    entries of ``directory`` are not touched. A nested reservation of a name only checks ``inputs``.

    Args:
        directory: The parent directory of the outputs. It is created.
        files: The name of each file that the command can write, even if this call will not.
        directories: The names of subdirectories that the command fills. They are created.
        inputs: Files and directories that the command reads. No output may be one, contain one,
            or lie inside one.

    Yields:
        ``directory``.

    Raises:
        InputError: If an output overlaps an input, was not written by this package, or is locked.
    """
    directory = Path(directory)
    for name in (*files, *directories):
        if Path(name).name != name or name in ("..", ARCHIVE_DIRECTORY, _DIGEST_DIRECTORY):
            raise InputError(f"{name!r} cannot name an output in {directory}. Rename it.")
    paths = [directory / name for name in (*files, *directories)]
    check_no_overlap(paths, inputs)
    with ExitStack() as cleanup:
        paths = [path for path in paths if cleanup.enter_context(_lock_output(path))]
        existing_paths = [
            path for path in paths if not _is_absent_or_empty(path, path.name in directories)
        ]
        for path in existing_paths:
            _check_generated_output(path, path.name in directories)
        archive_paths(directory, existing_paths)
        for path in paths:
            if path.name in directories:
                mark_output_directory(path)
                cleanup.callback(_remove_unused_directory, path)
            else:
                write_text(_get_digest_path(path), _PENDING_DIGEST)
                cleanup.callback(record_output, path)
        yield directory


@contextmanager
def reserve_output_file(path: str | Path, *, inputs: Iterable[str | Path] = ()) -> Iterator[Path]:
    """Reserve the single file ``path``, and yield it; see :func:`reserve_outputs`."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"The output {path} is a directory. Give a file name.")
    with reserve_outputs(path.parent, files=[path.name], inputs=inputs):
        yield path


def write_new_file(path: str | Path, content: bytes) -> None:
    """Write a file for the user to edit, and refuse to replace an existing one."""
    path = Path(path)
    with _lock_output(path):
        if os.path.lexists(path):
            raise InputError(f"{path} exists already. Remove it, or choose another path.")
        write_bytes(path, content)


def create_output_directory(directory: Path) -> None:
    """Create and mark a directory, or accept a marked one with its contents."""
    if not _is_absent_or_empty(directory, True):
        _check_generated_output(directory, True)
    mark_output_directory(directory)


def mark_output_directory(directory: Path) -> None:
    """Create ``directory`` if necessary, and mark all its contents as generated."""
    create_directory(directory)
    with report_write_errors(directory / _MARKER_FILENAME):
        (directory / _MARKER_FILENAME).touch()


def is_output_directory(directory: Path) -> bool:
    """Return whether ``directory`` was marked by :func:`mark_output_directory`."""
    return (directory / _MARKER_FILENAME).exists()


def record_output(path: Path) -> None:
    """Store the digest by which :func:`is_recorded_output` recognizes the file ``path``."""
    digest_path = _get_digest_path(path)
    if path.is_file():
        with suppress(WriteError):  # the output is complete, or an error is already being raised
            write_text(digest_path, compute_digest(path))
    else:
        digest_path.unlink(missing_ok=True)
        with suppress(OSError):
            digest_path.parent.rmdir()


def is_recorded_output(path: Path) -> bool:
    """Return whether this package wrote the file ``path``, and it is unchanged since."""
    if not (path.is_file() and _get_digest_path(path).is_file()):
        return False
    return _get_digest_path(path).read_text() in (_PENDING_DIGEST, compute_digest(path))


def check_no_overlap(outputs: Iterable[Path], inputs: Iterable[str | Path]) -> None:
    """Raise an ``InputError`` if an output equals, contains or is inside one of ``inputs``."""
    # With a final separator, a prefix of the text is an ancestor of the path.
    prefixes = {os.path.join(os.path.realpath(output), ""): output for output in outputs}
    for source in inputs:
        # A symbolic link inside an output is an input too, whatever its target.
        parent, name = os.path.split(source)
        for location in (os.path.realpath(source), Path(os.path.realpath(parent), name)):
            location = os.path.join(location, "")
            for prefix, output in prefixes.items():
                if location.startswith(prefix) or prefix.startswith(location):
                    raise InputError(
                        f"The output {output} overlaps the input {source}. Choose another path."
                    )


def archive_paths(directory: Path, paths: Sequence[Path], name: str | None = None) -> Path | None:
    """Move ``paths`` in order to ``directory/previous/<name>``, with a message on stderr.

    Returns:
        That directory, or ``None`` if ``paths`` is empty. ``name`` defaults to the time, and gains
        a ``+`` where a file would otherwise be replaced.
    """
    if not paths:
        return None
    name = name or time.strftime("%Y%m%d_%H%M%S")
    create_directory(directory / ARCHIVE_DIRECTORY)
    with report_write_errors(directory / ARCHIVE_DIRECTORY / name):
        for suffix_length in itertools.count():
            archive = directory / ARCHIVE_DIRECTORY / (name + "+" * suffix_length)
            if not any(os.path.lexists(archive / path.name) for path in paths):
                break
        archive.mkdir(exist_ok=True)
        for path in paths:
            path.rename(archive / path.name)
    names = ", ".join(path.name for path in paths)
    print(f"Moved {names} to {archive}", file=sys.stderr)
    return archive


@contextmanager
def _lock_output(path: Path) -> Iterator[bool]:
    with lock_file(path.parent / f".advstyle-{_hash_name(path)}.lock", path) as is_new:
        yield is_new


def _is_absent_or_empty(path: Path, is_directory: bool) -> bool:
    if is_directory and path.is_dir():
        return all(entry.name == _MARKER_FILENAME for entry in path.iterdir())
    return not os.path.lexists(path)


def _remove_unused_directory(directory: Path) -> None:
    if not directory.is_symlink() and directory.is_dir() and _is_absent_or_empty(directory, True):
        (directory / _MARKER_FILENAME).unlink(missing_ok=True)
        directory.rmdir()


def _check_generated_output(path: Path, is_directory: bool) -> None:
    if is_directory and not is_output_directory(path):
        raise InputError(f"{path} holds files that advstyle did not make. Choose another path.")
    if not is_directory and not _is_generated_file(path):
        raise InputError(
            f"{path} is a file that advstyle did not make, or it was edited since. Move it, or "
            "choose another path."
        )


def _is_generated_file(path: Path) -> bool:
    if _get_digest_path(path).exists() or not path.is_file():
        return is_recorded_output(path)
    # Earlier releases recorded no digests. Their default outputs are in `work_dirs[/<command>]`.
    return "work_dirs" in path.absolute().parts[-3:-1] or is_output_directory(path.parent)


def _get_digest_path(path: Path) -> Path:
    return path.parent / _DIGEST_DIRECTORY / _hash_name(path)


def _hash_name(path: Path) -> str:
    """Return a key for the name of ``path`` that is short and has no suffix."""
    return hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]
