"""Scaling the bands of an image to the pipeline's range, without rounding them to 8 bits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError

ValueRange = tuple[float, float]
"""The stored values that become 0 and 255."""

SCALED_LIMITS = (-3 * 255, 4 * 255)
"""Scaled values are clipped to this. Highlights, such as clouds, may exceed the value range."""

_MAX_CLIPPED_FRACTION = 0.05
_CONVENTIONAL_NO_DATA = -9999
_MAX_PLAIN_VALUE = 1e30
"""An image with a larger value is searched for infinity and fill values."""


def find_missing_values(pixels: np.ndarray, no_data: float | None = None) -> np.ndarray:
    """Mark ``no_data``, NaN, infinity and the usual fill values: -9999 and the dtype's minimum."""
    is_missing = np.zeros(pixels.shape, bool) if no_data is None else pixels == no_data
    if pixels.dtype.kind == "f":
        is_missing |= ~(np.abs(pixels) < np.finfo(pixels.dtype).max * 0.999)
    elif pixels.dtype.kind == "i":
        is_missing |= pixels == np.iinfo(pixels.dtype).min
    return is_missing | (pixels == _CONVENTIONAL_NO_DATA)


def is_data_band(alpha: np.ndarray) -> bool:
    """Return whether a declared alpha band is data. Most writers declare any fourth band so."""
    has_levels = (alpha > alpha.min()) & (alpha < alpha.max() - 0.02 * np.ptp(alpha.astype(float)))
    return bool(has_levels.mean() > 0.5 or not np.isfinite(alpha).all())


def scale_bands(
    source: str | Path,
    pixels: np.ndarray,
    value_ranges: Sequence[ValueRange],
    no_data: float | None = None,
) -> np.ndarray:
    """Map each band's value range to (0, 255), and missing values to 0.

    Args:
        source: The name of the image in error messages.
        pixels: The stored values, (H, W, bands).
        value_ranges: One for each band.
        no_data: The fill value that the file declares.

    Returns:
        (H, W, bands) float32.

    Raises:
        InputError: The values have another scale than ``value_ranges``.
    """
    # Whole rows are the operands, because NumPy is slow on an inner axis of a few elements.
    low, high = np.tile(np.array(value_ranges, np.float32).T, pixels.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
        rows = np.subtract(pixels.reshape(len(pixels), -1), low, dtype=np.float32)
        rows *= 255 / (high - low)
    scaled = rows.reshape(pixels.shape)
    minimum, maximum = float(pixels.min()), float(pixels.max())  # NaN fails the comparison
    if no_data is not None or not _CONVENTIONAL_NO_DATA < minimum <= maximum < _MAX_PLAIN_VALUE:
        is_missing = find_missing_values(pixels, no_data)
        scaled[is_missing] = 0
        maximum = pixels.max(where=~is_missing, initial=0)
        minimum = pixels.min(where=~is_missing, initial=0)
    if pixels.dtype.kind == "f" and 0 < max(-minimum, maximum) <= 1 and (high - low).min() > 16:
        raise _build_scale_error(source, "has values from 0 to 1", value_ranges)
    if scaled.min() < SCALED_LIMITS[0] or scaled.max() > SCALED_LIMITS[1]:
        is_clipped = (scaled < SCALED_LIMITS[0]) | (scaled > SCALED_LIMITS[1])
        band = int(is_clipped.mean((0, 1)).argmax())
        if is_clipped[..., band].mean() > _MAX_CLIPPED_FRACTION:
            typical_value = np.median(pixels[..., band][is_clipped[..., band]])
            problem = f"has values such as {typical_value:g} in band {band + 1}"
            raise _build_scale_error(source, problem, value_ranges)
        scaled.clip(*SCALED_LIMITS, out=scaled)
    return scaled


def _build_scale_error(
    source: str | Path, problem: str, value_ranges: Sequence[ValueRange]
) -> InputError:
    return InputError(
        f"{source} {problem}, but the config expects value_range={list(value_ranges)}. Save it "
        "at the scale of the training images, or give its own value_range to its data set's "
        "LoadImageFromFile."
    )
