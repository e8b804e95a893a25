"""Listing the ids or colors that occur in masks, before their classes are known."""

from typing import NamedTuple

import numpy as np

from ...data.domains import map_with_progress, select_evenly_spaced_indices
from .label_map import MAX_CLASSES, pack_rgb
from .label_pixels import decode_label, list_used_indices
from .layout import Layout

type MaskValue = int | str
"""An id or gray level, or a color as ``#rrggbb``."""


class MaskValues(NamedTuple):
    """The values of one or more masks.

    Attributes:
        solid_values: Those that fill a block of 2x2 pixels, unlike the values of blurred edges.
        palette_entries: The pairs of index and color that are used, if all masks have a palette.
    """

    values: set[MaskValue]
    solid_values: set[MaskValue]
    palette_entries: set[tuple[int, MaskValue]] | None


def read_mask_values(path: str) -> MaskValues:
    """Return the values of one file. A palette image has its colors as values."""
    label = decode_label(path)
    pixels, entries = label.values, None
    is_color = label.palette is not None or pixels.ndim == 3
    if label.palette is not None:
        colors = pack_rgb(label.palette)
        entries = {(i, _format_color(colors[i])) for i in list_used_indices(pixels).tolist()}
        pixels = colors[pixels]
    elif is_color:
        pixels = pack_rgb(
            pixels >> 8 if pixels.dtype == np.uint16 and pixels.max() > 255 else pixels
        )
    corners = pixels[1:, 1:]
    is_solid = (corners == pixels[:-1, 1:]) & (corners == pixels[1:, :-1])
    is_solid &= corners == pixels[:-1, :-1]
    values, solid_values = (
        set(map(_format_color if is_color else int, _list_distinct(selected)))
        for selected in (pixels.ravel(), corners[is_solid])
    )
    return MaskValues(values, solid_values, entries)


def collect_mask_values(layout: Layout, sample_size: int | None) -> MaskValues:
    """Merge the values of evenly spaced masks, or of all.

    The indices of a palette that all masks share replace its colors.
    """
    paths = [layout.labels[key] for key in layout.list_keys()]
    if paths and sample_size:
        paths = [paths[index] for index in select_evenly_spaced_indices(paths, sample_size)]
    values: set[MaskValue] = set()
    solid_values: set[MaskValue] = set()
    entries: set[tuple[int, MaskValue]] | None = set()
    for mask in map_with_progress(read_mask_values, paths, "mask values"):
        values |= mask.values
        solid_values |= mask.solid_values
        entries = (
            entries | mask.palette_entries if entries is not None and mask.palette_entries else None
        )
    if entries and len(entries) == len(values) == len(dict(entries)) and not values <= {0, 255}:
        values = solid_values = set(dict(entries))
    return MaskValues(values, solid_values, entries)


def _list_distinct(values: np.ndarray) -> list[int]:
    """Sort only the first value of each run, and keep enough to show that there are too many."""
    starts_run = np.ones(len(values), bool)
    starts_run[1:] = values[1:] != values[:-1]
    run_values = values[starts_run]
    return np.unique(np.nan_to_num(run_values))[: MAX_CLASSES + 2].tolist()


def _format_color(color: int) -> MaskValue:
    return int(color & 255) if color == (color & 255) * 0x010101 else f"#{color:06x}"
