"""Reading a label file to class indices. Other files of the data set resolve ambiguity."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...core.structures import IGNORE_INDEX
from ...errors import InputError
from .label_conventions import check_not_train_ids
from .label_map import LabelMap
from .label_pixels import (
    StoredLabel,
    decode_label,
    get_uniform_color,
    list_candidates,
    list_used_indices,
)


class _PaletteUsage(NamedTuple):
    """Which entries of its palette a file uses."""

    path: str
    palette: np.ndarray
    used_indices: np.ndarray
    is_trimmed: bool
    """Whether the palette contains only the used colors, which are fewer than the class ids."""


@dataclass
class LabelEncoding:
    """How a sample of a data set's label files encodes the classes.

    Attributes:
        kind: ``ids`` or ``colors``, if the unambiguous files agree on it.
        palettes: The palettes whose indices are taken as ids.
        alpha_color: The one color of all files, if they differ only in their alpha channel.
    """

    kind: str | None = None
    palettes: list[_PaletteUsage] = field(default_factory=list)
    alpha_color: tuple[int, ...] | None = None


def read_label(
    path: str,
    label_map: LabelMap,
    *,
    id_channel: int | None,
    encoding: Callable[[], LabelEncoding],
) -> np.ndarray:
    """Return class indices, (H, W) uint8. A value that ``label_map`` lacks is an error.

    Args:
        path: The label file.
        label_map: The classes of the ids and colors.
        id_channel: The RGB channel that contains the ids of a 16-bit color file.
        encoding: Returns the data set's encoding. It is called only for an ambiguous file.
    """
    label = decode_label(path)
    color = get_uniform_color(label)
    if label.alpha is not None and color is not None and color == encoding().alpha_color:
        label = StoredLabel(path, label.alpha)
    candidates = list_candidates(label, label_map, id_channel)
    if candidates.ids is not None and label_map.has_source_ids:
        check_not_train_ids(path, candidates.ids)
    if label.palette is not None and candidates.classes.keys() == {"ids"}:
        usage = _get_palette_usage(label, label.palette, label_map)
        if candidates.trusts_indices or (usage.is_trimmed and encoding().palettes):
            _check_palette(usage, encoding().palettes)
    classes, *alternatives = candidates.classes.values()
    if alternatives and not np.array_equal(classes, alternatives[0]):
        has_one_band = label.palette is None and label.values.ndim == 2
        if not (kind := encoding().kind) and not has_one_band:
            raise InputError(
                f"{path} contains only gray values, which are both class ids and class colors, and "
                "the other labels do not determine which. Give a `label_map` of only ids or only "
                "colors."
            )
        classes = candidates.classes[kind or "ids"]
    if label.alpha is not None:
        _check_alpha(path, label.alpha, classes, is_uniform=color is not None)
    return classes


def find_encoding(paths: Iterable[str], label_map: LabelMap) -> LabelEncoding:
    """Read a sample of label files, and return their common encoding."""
    encoding, has_transparency = LabelEncoding(), False
    kinds: set[str] = set()
    colors: set[tuple[int, ...] | None] = set()
    for path in paths:
        try:
            label = decode_label(path)
            colors.add(get_uniform_color(label))
            has_transparency |= label.alpha is not None and label.alpha.min() < 255
            candidates = list_candidates(label, label_map, None)
        except InputError:
            continue  # `read_label` reports it
        if len(candidates.classes) == 1:
            kinds |= candidates.classes.keys()
        if label.palette is not None and candidates.trusts_indices:
            encoding.palettes.append(_get_palette_usage(label, label.palette, label_map))
    encoding.kind = kinds.pop() if len(kinds) == 1 else None
    encoding.alpha_color = colors.pop() if len(colors) == 1 and has_transparency else None
    return encoding


def _check_alpha(path: str, alpha: np.ndarray, classes: np.ndarray, *, is_uniform: bool) -> None:
    """Reject an alpha channel that divides a class, since dropping it would lose information."""
    if alpha.min() == alpha.max():
        return
    for index in list_used_indices(classes):
        if (index != IGNORE_INDEX or is_uniform) and np.ptp(alpha[classes == index]):
            raise InputError(
                f"{path} has pixels of one color that differ in their alpha channel, which may "
                "contain a mask, ignored pixels or anti-aliased edges. Save the label without "
                "transparency, with one id or color for each class."
            )


def _get_palette_usage(
    label: StoredLabel, palette: np.ndarray, label_map: LabelMap
) -> _PaletteUsage:
    indices = list_used_indices(label.values)
    has_unused_colors = indices[-1] >= len(indices) or palette[len(indices) :].any()
    is_trimmed = not has_unused_colors and len(indices) < len(label_map.ids.keys() - {IGNORE_INDEX})
    return _PaletteUsage(label.path, palette, indices, is_trimmed)


def _check_palette(usage: _PaletteUsage, references: list[_PaletteUsage]) -> None:
    """Reject palette indices that an editor or optimizer may have renumbered in each file."""
    colors = [tuple(color) for color in usage.palette[usage.used_indices].tolist()]
    remedy = (
        "Its indices are therefore not class ids. Give each color its class in `label_map` "
        f"(--label-map), in lines such as '{','.join(map(str, colors[-1]))},<class>', or restore "
        "the original labels."
    )
    for reference in references:
        reference_colors = {
            tuple(color) for color in reference.palette[reference.used_indices].tolist()
        }
        for index, color in zip(usage.used_indices, colors):
            is_defined = not reference.is_trimmed or index < len(reference.used_indices)
            is_moved = any(color) and color in reference_colors
            if color != tuple(reference.palette[index]) and (
                is_moved or (is_defined and usage.is_trimmed)
            ):
                raise InputError(
                    f"{usage.path} has the color {color} at palette index {index}, unlike "
                    f"{reference.path}: the palette was trimmed or reordered in each file. {remedy}"
                )
    if usage.is_trimmed and all(reference.is_trimmed for reference in references):
        raise InputError(
            f"{usage.path} has a palette of only {colors}, fewer colors than there are classes: "
            f"either `classes` is incorrect, or the palette was trimmed. {remedy}"
        )
