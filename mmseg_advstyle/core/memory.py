"""Measurement of free memory, and of the memory that autograd keeps for a backward pass."""

import os
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil
import torch
from torch import Tensor

_CGROUP_ROOT, _CGROUP_LIST = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_free_memory(device: torch.device) -> int:
    """Return the bytes that this process can still allocate on ``device``."""
    if device.type == "cuda":
        free_bytes, total_bytes = torch.cuda.mem_get_info(device)
        limit = int(total_bytes * torch.cuda.get_per_process_memory_fraction(device))
        usable_bytes = min(free_bytes + torch.cuda.memory_reserved(device), limit)
        return usable_bytes - torch.cuda.memory_allocated(device)
    process_count = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    resident_bytes = psutil.Process().memory_info().rss
    cgroup_bytes = [limit // process_count - resident_bytes for limit in _read_cgroup_limits()]
    return min([psutil.virtual_memory().available // process_count, *cgroup_bytes])


def _read_cgroup_limits() -> list[int]:
    """Return the memory limits of containers and schedulers, which psutil does not report."""
    paths = []
    for line in _CGROUP_LIST.read_text().splitlines() if _CGROUP_LIST.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1 and v2
        directory = Path(group.lstrip("/"))
        paths += [_CGROUP_ROOT / controllers / d / name for d in (directory, *directory.parents)]
    values = (path.read_text().strip() for path in paths if os.access(path, os.R_OK))
    return [int(value) for value in values if value.isdecimal()]


class _SavedTensor:
    """Holds a tensor for as long as the autograd graph does."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor.detach()


def measure_saved_bytes(run: Callable[[], object], excluded: Iterable[Tensor]) -> int:
    """Return the peak size of the tensors that autograd saves in ``run``, less ``excluded``."""
    reference_counts = Counter(tensor.untyped_storage().data_ptr() for tensor in excluded)
    live_bytes = peak_bytes = 0

    def release_storage(address: int, size: int) -> None:
        nonlocal live_bytes
        reference_counts[address] -= 1
        live_bytes -= 0 if reference_counts[address] else size

    def pack_tensor(tensor: Tensor) -> _SavedTensor:
        nonlocal live_bytes, peak_bytes
        address, size = tensor.untyped_storage().data_ptr(), tensor.untyped_storage().nbytes()
        live_bytes += 0 if reference_counts[address] else size
        peak_bytes = max(peak_bytes, live_bytes)
        reference_counts[address] += 1
        saved = _SavedTensor(tensor)
        weakref.finalize(saved, release_storage, address, size)
        return saved

    with torch.autograd.graph.saved_tensors_hooks(pack_tensor, lambda saved: saved.tensor):
        run()
    return peak_bytes
