"""Isolating the failure of one file, so that a job continues with the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ..errors import InputError


@contextmanager
def record_failure(path: str | Path, failures: list[str]) -> Iterator[None]:
    """Suppress any exception in the block, and append a message that names ``path`` and it."""
    try:
        yield
    except InputError as error:
        failures.append(str(error) if str(path) in str(error) else f"{path}: {error}")
    except (MemoryError, torch.OutOfMemoryError):
        failures.append(f"Ran out of memory on {path}. Resize it, or free some memory.")
    except Exception as error:
        cause = " ".join(str(error).split())
        failures.append(f"Cannot process {path} ({type(error).__name__}: {cause}).")
