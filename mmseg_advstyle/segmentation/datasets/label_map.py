"""Lookup tables from the ids or colors in a label file to class indices."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import cv2
import numpy as np

UNKNOWN = 254
MAX_CLASSES = 254

Color = tuple[int, int, int]


class LabelMap:
    """Maps raw ids and RGB colors to class indices or ``IGNORE_INDEX``; all else is ``UNKNOWN``.

    Args:
        ids: The class index of each raw id, from 0 to 65535.
        colors: The class index of each RGB color.
        has_source_ids: Whether ``ids`` are a public data set's original ids, which a file that
            was converted to train ids would also satisfy.
    """

    def __init__(
        self,
        ids: Mapping[int, int],
        colors: Mapping[Color, int] | None = None,
        *,
        has_source_ids: bool = False,
    ) -> None:
        self.has_source_ids = has_source_ids
        self.ids = dict(ids)
        self.colors = dict(colors or {})
        self._id_table = np.full(2**16 + 1, UNKNOWN, np.uint8)  # the last entry: out of range
        self._id_table[list(self.ids)] = list(self.ids.values())

    @cached_property
    def fingerprint(self) -> str:
        """A digest of both tables, for cache keys and reports."""
        tables = (sorted(self.ids.items()), sorted(self.colors.items()))
        return hashlib.sha256(repr(tables).encode()).hexdigest()[:12]

    def map_ids(self, ids: np.ndarray) -> np.ndarray:
        """Map an integer array of any shape."""
        if ids.dtype == np.uint8 and ids.ndim == 2:
            return cv2.LUT(ids, self._id_table[:256])
        if ids.dtype != np.uint16:
            ids = np.clip(ids.astype(np.int64), -1, 2**16)
        return self._id_table[ids]

    def map_colors(self, rgb: np.ndarray) -> np.ndarray:
        """Map a uint8 array whose last axis is RGB."""
        return self._color_table[pack_rgb(rgb)]

    @cached_property
    def _color_table(self) -> np.ndarray:
        table = np.full(2**24, UNKNOWN, np.uint8)
        if self.colors:
            table[pack_rgb(np.array(list(self.colors)))] = list(self.colors.values())
        return table


def pack_rgb(rgb: np.ndarray) -> np.ndarray:
    """Return each 8-bit color of the last axis as the integer ``0xRRGGBB``."""
    return rgb[..., 0].astype(np.int32) << 16 | rgb[..., 1].astype(np.int32) << 8 | rgb[..., 2]
