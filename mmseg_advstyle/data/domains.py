"""Traversal of nested data sets, and of their samples."""

import bisect
import os
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import closing
from typing import Any

import numpy as np
from mmengine.dataset import ClassBalancedDataset, ConcatDataset, RepeatDataset
from torch.utils.data import Dataset

from ..core.parallel import submit_ahead
from ..core.progress import show_progress
from .base import NamedDataset, get_sample_paths

_MAX_PENDING_JOBS = 512


def list_child_datasets(dataset: object) -> list[Any]:
    """List the data sets that ``dataset`` directly wraps or concatenates."""
    if hasattr(dataset, "dataset"):
        return [dataset.dataset]
    children = getattr(dataset, "datasets", ())
    return list(children.values() if isinstance(children, dict) else children)


def list_domain_datasets(dataset: object) -> list[Any]:
    """List the innermost data sets of ``dataset``, in the order of their samples."""
    children = list_child_datasets(dataset)
    return [domain for child in children for domain in list_domain_datasets(child)] or [dataset]


def list_data_directories(dataset: object) -> list[str]:
    """List each directory that contains files of ``dataset``, or that it scans for classes."""
    directories: set[str] = set()
    for domain in list_domain_datasets(dataset):
        if isinstance(domain, NamedDataset) and domain.SCANS_ROOT:
            directories.add(str(domain.root))
        for index in range(len(domain) if hasattr(domain, "get_data_info") else 0):
            paths = list(get_sample_paths(domain.get_data_info(index)).values())
            if not paths:  # a data set of arrays
                break
            paths += [os.path.realpath(path) for path in paths if os.path.islink(path)]
            directories.update(os.path.dirname(path) or "." for path in paths)
    return sorted(directories)


def unwrap_index(dataset: Dataset[Any], index: int) -> tuple[Dataset[Any], int]:
    """Resolve ``index`` through MMEngine's wrappers to the inner data set and its local index."""
    if isinstance(dataset, RepeatDataset):
        return unwrap_index(dataset.dataset, index % len(dataset.dataset))
    if isinstance(dataset, ClassBalancedDataset):
        return unwrap_index(dataset.dataset, dataset.repeat_indices[index])
    if isinstance(dataset, ConcatDataset):
        child_index = bisect.bisect_right(dataset.cumulative_sizes, index)
        offset = [0, *dataset.cumulative_sizes][child_index]
        return unwrap_index(dataset.datasets[child_index], index - offset)
    return dataset, index


def select_evenly_spaced_indices(dataset: Sized, count: int) -> list[int]:
    """Return at most ``count`` evenly spaced indices, from the first to the last."""
    return np.unique(np.linspace(0, len(dataset) - 1, count).round().astype(int)).tolist()


def map_with_progress[T, R](
    function: Callable[[T], R], items: Sequence[T], title: str
) -> Iterator[R]:
    """Yield ``function(item)`` in order, computed in threads, and show a progress bar.

    Decoders release the interpreter lock. ``function`` must not call this function.
    """
    with closing(submit_ahead(function, items, _MAX_PENDING_JOBS)) as jobs:
        for _, future in show_progress(jobs, title, len(items)):
            yield future.result()
