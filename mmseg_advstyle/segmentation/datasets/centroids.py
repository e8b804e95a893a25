"""The centroid of each class in each label, for class-uniform sampling, with a disk cache."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from mmengine.dist import all_gather_object, get_dist_info

from ...core import formats
from ...core.filesystem import atomic_write, get_cache_directory, get_file_signature
from ...core.structures import IGNORE_INDEX
from ...data.domains import map_with_progress
from ...data.image_files import apply_exif_orientation
from ...errors import WriteError

if TYPE_CHECKING:
    from .base import DomainDataset


def compute_tile_centroids(label: np.ndarray, tile_size: int | None) -> list[tuple[int, int, int]]:
    """Return ``(class, x, y)`` of the centroid of each class in each complete tile of ``label``."""
    height, width = (tile_size, tile_size) if tile_size else label.shape
    centroids = []
    for top in range(0, label.shape[0] - height + 1, height):
        for left in range(0, label.shape[1] - width + 1, width):
            tile = np.ascontiguousarray(label[top : top + height, left : left + width])
            present_classes = np.flatnonzero(cv2.calcHist([tile], [0], None, [256], [0, 256]))
            for class_index in present_classes[present_classes != IGNORE_INDEX].tolist():
                moments = cv2.moments((tile == class_index).view(np.uint8))
                x, y = (int(moments[name] / moments["m00"]) for name in ("m10", "m01"))
                centroids.append((class_index, left + x, top + y))
    return centroids


def _get_cache_path(dataset: "DomainDataset", tile_size: int | None) -> Path:
    settings = formats.CENTROID_CACHE.version, tile_size, dataset.label_fingerprint
    digest = hashlib.sha256(repr(settings).encode())
    for info in map(dataset.get_data_info, range(len(dataset))):
        digest.update(repr(get_file_signature(info["seg_map_path"])).encode())
        if "annotation" in info:  # one file has the labels of many samples
            digest.update(os.fsencode(info["img_path"]))
    return get_cache_directory() / f"centroids-{digest.hexdigest()[:32]}.npy"


def load_or_compute_centroids(dataset: "DomainDataset", tile_size: int | None) -> np.ndarray:
    """Return the rows ``(class, sample index, x, y)`` of a domain. All ranks must call this."""
    path, table = _get_cache_path(dataset, tile_size), None
    with suppress(OSError, ValueError, EOFError):
        table = np.load(path)
    if all(all_gather_object(table is not None)) and table is not None:
        return table

    def compute_rows(index: int) -> np.ndarray:
        info = dataset.get_data_info(index)
        orientation = dataset.read_label_size(info)[1]
        label = apply_exif_orientation(dataset.read_label(info), orientation)
        rows = [
            (class_index, index, x, y)
            for class_index, x, y in compute_tile_centroids(label, tile_size)
        ]
        return np.array(rows, np.int64).reshape(-1, 4)

    rank, world_size = get_dist_info()
    rank_indices = range(rank, len(dataset), world_size)
    rank_rows = map_with_progress(compute_rows, rank_indices, f"{dataset.name}: classes")
    rank_table = np.concatenate([np.empty((0, 4), np.int64), *rank_rows])
    table = np.concatenate(all_gather_object(rank_table))
    table = table[np.argsort(table[:, 1], kind="stable")]
    # Without a writable cache directory, the next run computes the table again.
    with suppress(WriteError), atomic_write(path) as file:
        np.save(file, table)
    return table
