"""File locks that prevent concurrent writes to one output."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ..errors import LockError
from .filesystem import create_directory, report_write_errors

_held_locks: set[tuple[int, int, Path]] = set()  # process ID, thread ID, lock file


@contextmanager
def lock_file(path: Path, output: Path, *, reentrant: bool = True) -> Iterator[bool]:
    """Hold an exclusive lock on the file ``path``, and remove that file afterwards.

    The system releases the lock if the process is killed. Forked workers do not hold it.

    Args:
        path: The lock file.
        output: What the lock protects, for messages.
        reentrant: Whether the thread that holds the lock may acquire it again.

    Yields:
        Whether this call acquired the lock, rather than an enclosing one.

    Raises:
        LockError: Without blocking, if another process or thread holds the lock.
    """
    create_directory(path.parent)
    path = path.resolve()
    key = os.getpid(), threading.get_ident(), path
    if reentrant and key in _held_locks:
        yield False
        return
    lock = FileLock(path, timeout=0, thread_local=False)
    with report_write_errors(output):
        try:
            lock.acquire()
        except Timeout:
            raise LockError(
                f"Another process is using {output}. Wait until it ends, or choose another path."
            ) from None
    _held_locks.add(key)
    try:
        yield True
    finally:
        _held_locks.remove(key)
        if key[0] == os.getpid():
            with suppress(OSError):  # Windows cannot remove an open file
                path.unlink()
            lock.release()


def lock_directory(
    directory: str | Path, *, reentrant: bool = True
) -> AbstractContextManager[bool]:
    """Create ``directory`` and lock it as a whole; see :func:`lock_file`."""
    return lock_file(Path(directory, ".advstyle.lock"), Path(directory), reentrant=reentrant)
