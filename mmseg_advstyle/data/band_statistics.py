"""Inspecting a sample of images for the settings with which they train at their full depth."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .bands import ValueRange, find_missing_values, is_data_band
from .domains import map_with_progress, select_evenly_spaced_indices
from .image_files import (
    ImageHeader,
    decode_image,
    has_data_bands,
    read_header,
    split_bands,
    swap_red_and_blue,
)
from .images import ImageReader

_IMAGE_COUNT = 32
_PIXELS_PER_IMAGE = 2**14
_OUTLIER_FRACTION = 0.001
_MIN_USED_FRACTION = 1 / 8
"""A band that spans less of its bit depth's range, as thermal data does, gets a narrower range."""


@dataclass(frozen=True)
class BandStatistics:
    """The settings for images that are not 8-bit color.

    Attributes:
        depth: Such as ``12-bit`` or ``floating-point``.
        reader: Reads the images at their full depth, scaled to the pixel range (0, 255).
        mean: Of each band after that scaling, in the file's order.
        std: The standard deviations, in the same form.
    """

    depth: str
    reader: ImageReader
    mean: list[float]
    std: list[float]

    @property
    def band_count(self) -> int:
        """The number of channels that the network receives."""
        return len(self.mean)

    @property
    def model_overrides(self) -> dict[str, dict[str, Any]]:
        """The settings to merge into a segmentation config's ``model``."""
        return dict(
            data_preprocessor=dict(type="BandPreProcessor", mean=self.mean, std=self.std),
            backbone=dict(in_channels=self.band_count),
        )

    def format_model_overrides(self) -> str:
        """Return statements that set the statistics and the band count of an inherited model."""
        return (
            "# The statistics of each band, with its value_range scaled to 0 to 255.\n"
            f"_base_.model.data_preprocessor.update(mean={self.mean}, std={self.std})\n"
            f"_base_.model.backbone.in_channels = {self.band_count}\n"
        )

    def describe(self) -> str:
        """Return a sentence that states what was found."""
        ranges = [f"{low:g} to {high:g}" for low, high in self.reader.band_ranges]
        bands = "are gray" if self.band_count == 1 else f"have {self.band_count} bands"
        return (
            f"The images {bands}, with {self.depth} values from "
            f"{ranges[0] if len(set(ranges)) == 1 else ', '.join(ranges)}. They train at their "
            "full depth, normalized by each band's mean and standard deviation."
        )


class _ImageSample(NamedTuple):
    """A file's header, its number of data bands, and a subsample of its decoded pixels."""

    header: ImageHeader
    band_count: int
    pixels: np.ndarray


def inspect_bands(paths: Sequence[str], reader: ImageReader | None = None) -> BandStatistics | None:
    """Measure up to 32 of the image files ``paths``.

    Args:
        paths: The training images.
        reader: The user's settings. A ``value_range`` replaces the estimated ones, and any
            ``alpha`` but ``auto`` excludes the bands after the colors.

    Returns:
        ``None`` for 8-bit color images, which need no settings.

    Raises:
        InputError: A file is unreadable, or differs from the others in its bands or its scale.
    """
    paths = [paths[index] for index in select_evenly_spaced_indices(paths, _IMAGE_COUNT)]
    reader = reader or ImageReader()
    samples = list(map_with_progress(partial(_sample_image, reader=reader), paths, "bands"))
    band_count = Counter(sample.band_count for sample in samples).most_common(1)[0][0]
    if band_count == 1 and any(sample.band_count == 3 for sample in samples):
        band_count = 3
    deep_samples = [
        sample
        for sample in samples
        if sample.pixels.dtype != np.uint8 and sample.band_count == band_count
    ]
    if band_count == 3 and all(sample.pixels.dtype == np.uint8 for sample in samples):
        return None
    deep_samples = deep_samples or [s for s in samples if s.pixels.dtype != np.uint8]
    depth, ranges = _estimate_ranges(deep_samples, band_count)
    value_range: Any = [reader.value_range] * band_count if reader.value_range else ranges
    reader = ImageReader("bands", value_range, reader.alpha)
    scaled = [
        reader.convert_pixels(path, sample.header, sample.pixels).reshape(-1, band_count)
        for path, sample in zip(paths, samples)
    ]
    values = np.concatenate(scaled, dtype=np.float64)[:, :: -1 if band_count == 3 else 1]
    # The floor keeps a constant band finite.
    mean, std = values.mean(0), values.std(0).clip(min=min(1, values.std(0).max() or 1))
    return BandStatistics(depth, reader, *([float(f"{v:.5g}") for v in s] for s in (mean, std)))


def _sample_image(path: str, reader: ImageReader) -> _ImageSample:
    header = read_header(path)
    pixels = np.atleast_3d(decode_image(path, header))
    stride = math.isqrt(header.width * header.height // _PIXELS_PER_IMAGE) or 1
    pixels = pixels[::stride, ::stride].copy()
    colors, alpha = split_bands(header, pixels)
    has_data = has_data_bands(header, pixels) or (alpha is not None and is_data_band(alpha))
    uses_all_bands = has_data and reader.alpha == "auto"
    return _ImageSample(header, (pixels if uses_all_bands else colors).shape[2], pixels)


def _estimate_ranges(
    samples: Sequence[_ImageSample], band_count: int
) -> tuple[str, list[ValueRange]]:
    """Return the depth, and the value range of each band in the file's order."""
    if not samples:
        return "8-bit", [(0, 255)] * band_count
    extremes = np.array([_estimate_extremes(sample, band_count) for sample in samples])
    minima = np.nan_to_num(np.fmin.reduce(extremes[..., 0])).tolist()
    maxima = np.nan_to_num(np.fmax.reduce(extremes[..., 1])).tolist()
    if any(sample.pixels.dtype.kind == "f" for sample in samples):
        # Resampling may overshoot white.
        depth, whites = "floating-point", [1 if value <= 17 / 16 else 255 for value in maxima]
    else:
        white = max(sample.header.max_value or 255 for sample in samples)
        white = 2 ** max(white, int(max(maxima))).bit_length() - 1
        depth, whites = f"{white.bit_length()}-bit", [white] * band_count
    return depth, list(map(_select_range, minima, maxima, whites))


def _estimate_extremes(sample: _ImageSample, band_count: int) -> list[list[float]]:
    """Return each band's minimum and maximum without outliers, or NaN if it has no value."""
    pixels = sample.pixels
    pixels = swap_red_and_blue(pixels) if sample.band_count >= 3 else pixels
    extremes = []
    for band in range(band_count):
        values = pixels[..., min(band, sample.band_count - 1)]
        is_excluded = find_missing_values(values, sample.header.no_data) | (values == 0)
        if values.dtype.kind != "f":  # hot pixels and burned-in text
            is_excluded |= values == np.iinfo(values.dtype).max
        values = values[~is_excluded] if not is_excluded.all() else np.array([np.nan])
        quantiles = [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]
        extremes.append(np.quantile(values, quantiles, method="nearest").tolist())
    return extremes


def _select_range(minimum: float, maximum: float, white: int) -> ValueRange:
    """Return (0, ``white``) if it suits a band of these extremes, or else a range around them."""
    span, tolerance = maximum - minimum, white / 16
    is_within_range = minimum >= -tolerance and maximum <= white + tolerance
    if is_within_range and (span >= white * _MIN_USED_FRACTION or not span):
        return 0, white
    margin = (span or abs(maximum)) / 2
    digit_count = 1 - math.floor(math.log10(margin))
    low = minimum - margin if minimum < 0 else max(minimum - margin, 0)
    low, high = (round(value, digit_count) for value in (low, maximum + margin))
    return (int(low), int(high)) if digit_count <= 0 else (low, high)
