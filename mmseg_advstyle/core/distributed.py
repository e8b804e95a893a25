"""File operations of a distributed run, whose machines need not share a directory."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import cast

from mmengine.dist import all_gather_object, broadcast_object_list, is_distributed, is_main_process

from ..errors import InputError
from .filesystem import PARTIAL_SUFFIX, compute_digest, write_bytes


def run_on_main_rank[Result](function: Callable[[], Result]) -> Result:
    """Call ``function`` on rank 0, and broadcast its result or ``InputError`` to all ranks."""
    if not is_distributed():
        return function()
    outcome: list[object] = [None]
    if is_main_process():
        try:
            outcome = [function()]
        except InputError as error:
            outcome = [error]
    broadcast_object_list(outcome)
    if isinstance(outcome[0], InputError):
        raise outcome[0]
    return cast(Result, outcome[0])


def is_shared_directory(directory: Path) -> bool:
    """Return whether every rank sees the files that rank 0 writes in the existing ``directory``."""

    def write_test_file() -> str:
        name = f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
        write_bytes(directory / name, b"")
        return name

    if not is_distributed():
        return True
    name = run_on_main_rank(write_test_file)
    # A listing also refreshes an NFS client's cache.
    is_shared = all(all_gather_object(directory.is_dir() and name in os.listdir(directory)))
    run_on_main_rank((directory / name).unlink)
    return is_shared


def check_same_file(path: Path) -> None:
    """Raise an ``InputError`` if ``path`` is missing on a rank, or differs from that of rank 0."""
    if not is_distributed():
        return
    digests = all_gather_object(compute_digest(path) if path.is_file() else None)
    if ranks := [rank for rank, digest in enumerate(digests) if digest != digests[0]]:
        raise InputError(
            f"{path} is missing or different on the ranks {ranks}: the machines do not share its "
            "directory. Copy it from the first machine to the same path on the others."
        )
