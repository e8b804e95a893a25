"""The stored pixels of a label file, and their interpretations under a label map."""

from typing import NamedTuple

import cv2
import numpy as np

from ...core.structures import IGNORE_INDEX
from ...data.image_files import (
    BLACK_WHITE_PALETTE,
    decode_image,
    decode_indexed_image,
    has_data_bands,
    read_header,
    split_bands,
)
from ...errors import InputError
from .cityscapes_classes import LABEL_IDS, TRAIN_IDS
from .label_map import UNKNOWN, LabelMap

_LISTED_VALUE_COUNT = 8


class StoredLabel(NamedTuple):
    """The pixels of a label file.

    Attributes:
        values: (H, W) ids or palette indices, or (H, W, 3) RGB.
        palette: (256, 3) RGB, padded with black, if the file has a palette.
        alpha: (H, W), if the file has transparency.
    """

    path: str
    values: np.ndarray
    palette: np.ndarray | None = None
    alpha: np.ndarray | None = None


class LabelCandidates(NamedTuple):
    """The valid interpretations of a label file. Only a gray image can have two.

    Attributes:
        classes: The class indices by encoding: ``ids`` or ``colors``.
        ids: The raw ids, if the file can be read as ids.
        trusts_indices: Whether ``ids`` are palette indices that no known color confirms.
    """

    classes: dict[str, np.ndarray]
    ids: np.ndarray | None = None
    trusts_indices: bool = False


def decode_label(path: str) -> StoredLabel:
    """Decode a label file without applying its EXIF orientation."""
    header = read_header(path)
    if header.format == "JPEG":
        raise InputError(f"{path} is a JPEG, which blurs class ids. Export the label as PNG.")
    if header.is_inverted:
        raise InputError(
            f"{path} stores white as 0 (WhiteIsZero, or an inverting LUT), so its stored and "
            "displayed values are opposite. Export the label as a grayscale PNG."
        )
    if header.is_indexed:
        indices, palette = decode_indexed_image(path, header)
        if indices.dtype == np.uint8 and indices.ndim == 2:
            alpha = decode_image(path, header)[..., -1] if header.has_alpha else None
            palette = np.pad(palette[:256], ((0, max(256 - len(palette), 0)), (0, 0)))
            return StoredLabel(path, indices, palette, alpha)
    pixels = decode_image(path, header)
    if has_data_bands(header, pixels):
        raise InputError(f"{path} has {pixels.shape[2]} bands. Save one band of class ids.")
    colors, alpha = split_bands(header, pixels)
    values = colors[..., ::-1] if colors.shape[2] == 3 else colors[..., 0]
    return StoredLabel(path, values, None, alpha)


def list_candidates(
    label: StoredLabel, label_map: LabelMap, id_channel: int | None
) -> LabelCandidates:
    """Interpret ``label`` as ids and as colors.

    Args:
        label: The result of :func:`decode_label`.
        label_map: The classes of the ids and colors.
        id_channel: The RGB channel that contains the ids of a 16-bit color file.

    Raises:
        InputError: Both interpretations have values that ``label_map`` lacks.
    """
    values = label.values
    if label.palette is not None:
        return _interpret_palette(label, label.palette, label_map)
    if values.dtype.kind == "f" and not np.array_equal(values, np.round(values)):
        raise InputError(
            f"{label.path} contains non-integer values. If it was resized, use nearest-neighbor "
            "interpolation, and export it as an integer PNG."
        )
    if values.ndim == 3 and id_channel is not None and values.dtype == np.uint16:
        values = values[..., id_channel]
    if values.ndim == 3 and not _is_gray(values):
        colors = _convert_to_8_bits(values)
        return _select_valid_candidates(
            label, label_map, colors, {"colors": label_map.map_colors(colors)}
        )
    ids = np.ascontiguousarray(values if values.ndim == 2 else values[..., 0])
    classes = {"ids": label_map.map_ids(ids)}
    # An optimizer saves gray colors in one band. Small 16-bit values are ids, not dark colors.
    if label_map.colors and (
        ids.dtype == np.uint8 or (ids.dtype == np.uint16 and not (ids % 257).any())
    ):
        table = [label_map.colors.get((level,) * 3, UNKNOWN) for level in range(256)]
        classes["colors"] = cv2.LUT(_convert_to_8_bits(ids), np.array(table, np.uint8))
    raw_values = ids if label_map.ids or "colors" not in classes else np.dstack([ids] * 3)
    return _select_valid_candidates(label, label_map, raw_values, classes, ids)


def get_uniform_color(label: StoredLabel) -> tuple[int, ...] | None:
    """Return the color of a file that has an alpha channel and no second color."""
    if label.alpha is None:
        return None
    pixels = np.atleast_3d(label.values if label.palette is None else label.palette[label.values])
    return None if (pixels != pixels[0, 0]).any() else tuple(np.resize(pixels[0, 0], 3).tolist())


def list_used_indices(indices: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values of a (H, W) uint8 array."""
    return np.flatnonzero(cv2.calcHist([indices], [0], None, [256], [0, 256]))


def _is_gray(rgb: np.ndarray) -> bool:
    return np.array_equal(rgb[..., 0], rgb[..., 1]) and np.array_equal(rgb[..., 0], rgb[..., 2])


def _is_known(classes: np.ndarray) -> bool:
    return not (classes == UNKNOWN).any()


def _convert_to_8_bits(colors: np.ndarray) -> np.ndarray:
    if colors.dtype == np.uint16 and colors.max() > 255:
        colors = colors >> 8
    return colors if colors.dtype == np.uint8 else colors.clip(0, 255).astype(np.uint8)


def _interpret_palette(
    label: StoredLabel, palette: np.ndarray, label_map: LabelMap
) -> LabelCandidates:
    """Take the indices as ids, unless the palette shows that an editor has renumbered them."""
    indices, used_indices = label.values, list_used_indices(label.values)
    index_classes, color_classes = label_map.map_ids(np.arange(256)), label_map.map_colors(palette)
    is_class, has_known_indices = index_classes < UNKNOWN, _is_known(index_classes[used_indices])
    has_class_palette = is_class.any() and np.array_equal(
        index_classes[is_class], color_classes[is_class]
    )
    # Black and white on two classes show ids 0 and 1, not class 0 and the ignore index.
    is_binary = label_map.ids == {0: 0, 1: 1, IGNORE_INDEX: IGNORE_INDEX} and not label_map.colors
    if has_known_indices and has_class_palette:
        return LabelCandidates({"colors": label_map.map_ids(indices)}, indices)
    if has_known_indices and is_binary and np.array_equal(palette[:2], BLACK_WHITE_PALETTE):
        return LabelCandidates({"ids": label_map.map_ids(indices)}, indices)

    tables = {}
    if _is_gray(palette):
        gray_classes = label_map.map_ids(palette[:, 0])
        # Levels such as 0, 127, 255, or one level for several indices, only display the indices.
        has_unknown_level = (
            (gray_classes == UNKNOWN) & (color_classes == UNKNOWN) & is_class
        ).any()
        has_repeated_level = len(set(palette[used_indices, 0].tolist())) < len(used_indices)
        if not (has_known_indices and (has_unknown_level or has_repeated_level)):
            tables = {"ids": gray_classes, "colors": color_classes}
    # The few used entries of any palette may coincide with a gray class color.
    elif not _is_gray(palette[used_indices]) or _is_known(color_classes[palette.any(1)]):
        tables = {"colors": color_classes}
    if classes := {
        kind: table[indices] for kind, table in tables.items() if _is_known(table[used_indices])
    }:
        return LabelCandidates(classes, palette[:, 0][indices] if "ids" in classes else None)
    if not label_map.ids:
        return _select_valid_candidates(
            label, label_map, palette[indices], {"colors": color_classes[indices]}
        )
    classes = {"ids": label_map.map_ids(indices)}
    return _select_valid_candidates(label, label_map, indices, classes, indices)._replace(
        trusts_indices=True
    )


def _select_valid_candidates(
    label: StoredLabel,
    label_map: LabelMap,
    raw_values: np.ndarray,
    classes: dict[str, np.ndarray],
    ids: np.ndarray | None = None,
) -> LabelCandidates:
    """Keep the ``classes`` without unknown values. If none is left, raise an ``InputError``."""
    if valid_classes := {kind: indices for kind, indices in classes.items() if _is_known(indices)}:
        return LabelCandidates(valid_classes, ids if "ids" in valid_classes else None)
    kind = "color" if raw_values.ndim == 3 else "id"
    is_unknown = classes[f"{kind}s"] == UNKNOWN
    values = np.unique(raw_values[is_unknown][:100_000], axis=0)
    listed_values = [
        tuple(value) if kind == "color" else value
        for value in values[:_LISTED_VALUE_COUNT].tolist()
    ]
    omitted_note = " and more" if len(values) > len(listed_values) else ""
    raise InputError(
        f"{label.path} contains the unknown label {kind}{'s' if len(values) > 1 else ''} "
        f"{', '.join(map(str, listed_values))}{omitted_note}. "
        f"{_describe_cause(label, label_map, values, is_unknown)} For a custom data set, give each "
        f"{kind} a class or 'ignore' in `label_map`."
    )


def _describe_cause(
    label: StoredLabel, label_map: LabelMap, values: np.ndarray, is_unknown: np.ndarray
) -> str:
    """Name the likeliest cause of the unknown ``values``."""
    if values.dtype == np.uint16 and not (values % 257).any():
        return "They are multiples of 257, as 8-bit ids scaled to 16 bits are: save it with 8 bits."
    interior = cv2.erode(is_unknown.view(np.uint8), np.ones((3, 3), np.uint8), borderValue=0)
    is_thin = min(is_unknown.shape) > 8 and 2 * interior.sum() < is_unknown.sum()
    if is_thin and len(values) > 1:
        return (
            "They lie along edges, as in a mask that was anti-aliased, resized with interpolation "
            "or saved as JPEG: export it with hard edges, and resize by nearest neighbor."
        )
    if label.alpha is not None and label.alpha.min() != label.alpha.max():
        return "If the mask is its alpha channel, save that channel as a grayscale PNG."
    if label_map.ids == TRAIN_IDS.ids and values.ndim == 1 and values.max() < len(LABEL_IDS.ids):
        return "They look like Cityscapes label ids (0 to 33), not train ids (0 to 18)."
    if label.palette is not None:
        return "These come from its palette, which an editor or optimizer may have renumbered."
    return "Check that it is the correct type of label file."
