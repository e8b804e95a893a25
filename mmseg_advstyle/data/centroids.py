"""The class centroids of nested data sets, for class-uniform sampling."""

from collections.abc import Sized

import numpy as np

from ..errors import InputError
from .domains import list_child_datasets


def collect_class_centroids(dataset: Sized, tile_size: int | None) -> np.ndarray:
    """Return the rows ``(class, sample index, x, y)`` of a data set, ordered by sample index.

    Raises:
        InputError: One of its domains lacks the method ``compute_class_centroids``.
    """
    if hasattr(dataset, "dataset"):
        # Copy the rows of each inner sample to every index at which the wrapper returns it.
        inner_dataset = dataset.dataset
        table = collect_class_centroids(inner_dataset, tile_size)
        groups = np.split(table, np.searchsorted(table[:, 1], np.arange(1, len(inner_dataset))))
        inner_indices = vars(dataset).get(
            "repeat_indices", np.arange(len(dataset)) % len(inner_dataset)
        )
        return np.concatenate(
            [
                groups[inner_index] + [0, index - inner_index, 0, 0]
                for index, inner_index in enumerate(inner_indices)
            ]
        )
    if children := list_child_datasets(dataset):
        tables, offset = [], 0
        for child in children:
            tables.append(collect_class_centroids(child, tile_size) + np.array([0, offset, 0, 0]))
            offset += len(child)
        return np.concatenate(tables)
    if not hasattr(dataset, "compute_class_centroids"):
        raise InputError(
            f"Class-uniform sampling cannot read the labels of {type(dataset).__name__}. Use "
            "SegFolder, or set train_dataloader.sampler.class_uniform_ratio=0."
        )
    return dataset.compute_class_centroids(tile_size)
