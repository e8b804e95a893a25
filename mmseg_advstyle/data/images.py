"""The image reader of all tasks: from a file to the array that a network's pipeline takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from ..errors import InputError
from .bands import ValueRange, is_data_band, scale_bands
from .image_files import (
    ImageHeader,
    apply_exif_orientation,
    decode_image,
    has_data_bands,
    read_header,
    split_bands,
    swap_red_and_blue,
)

_COLOR_TYPES = ("color", "grayscale", "bands", "unchanged")
_BACKGROUNDS = {"auto": 255, "white": 255, "black": 0}
_MIN_16_BIT_PEAK = 2**14
"""A 16-bit image whose values stay below this may be 14-bit data or less."""
_MIN_FLOAT_PEAK = 0.25
_OUTLIER_FRACTION = 0.001
"""The fraction of the values at each end that the range checks ignore, such as hot pixels."""
_RANGE_TOLERANCE = 1 / 16
"""The fraction of the value range by which resampling may overshoot it."""
_MAX_HIDDEN_COLOR_COUNT = 32
_SETTING_LOCATION = "in each LoadImageFromFile of the config"


@dataclass(frozen=True)
class ImageReader:
    """Reads image files. Its attributes are the arguments of a config's ``LoadImageFromFile``.

    The conversion depends on these settings and the file's header only, never on its
    content. A file that contradicts them raises an ``InputError`` that names the setting.

    Attributes:
        color_type: ``color`` gives (H, W, 3) uint8 in BGR order, and ``grayscale`` (H, W) uint8.
            ``bands`` keeps the full depth: (H, W, bands) float32, scaled so that black is 0 and
            white 255. Three bands are in BGR order, and any other number in the file's order,
            because the data preprocessor reverses exactly three.
            ``unchanged`` gives all bands in their stored dtype, and ignores the other settings.
        value_range: The values of black and white in files that are not 8-bit. By default
            (0, 65535) for uint16, (0, 32767) for int16 and (0, 1) for floating-point files.
            ``bands`` needs one such pair for each band, in the file's order.
        alpha: ``white`` or ``black`` composites transparent images on that background, and
            ``ignore`` drops all bands after the colors. ``auto`` is ``white``, but raises an
            error where the alpha channel may contain data or hide image content.
    """

    color_type: str = "color"
    value_range: Sequence[float] | Sequence[ValueRange] | None = None
    alpha: str = "auto"

    def __post_init__(self) -> None:
        for name, allowed in (("color_type", _COLOR_TYPES), ("alpha", (*_BACKGROUNDS, "ignore"))):
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}, not {value!r}.")
        match self.color_type, self.value_range:
            case "bands", [[*_], *_] as ranges:
                object.__setattr__(self, "value_range", tuple(map(_parse_value_range, ranges)))
            case "bands", other:
                raise InputError(
                    "With color_type='bands', value_range must have one (low, high) for each "
                    f"band, as in [(0, 4095)] * 4, not {other!r}."
                )
            case _, other if other is not None:
                object.__setattr__(self, "value_range", _parse_value_range(other))

    @property
    def band_ranges(self) -> Sequence[ValueRange]:
        """The value range of each band, in the file's order; empty unless it reads ``bands``."""
        return cast(Sequence[ValueRange], self.value_range) if self.color_type == "bands" else ()

    @classmethod
    def from_pipeline(cls, pipeline: Iterable[object]) -> "ImageReader":
        """Build the reader that the ``LoadImageFromFile`` step of ``pipeline`` configures."""
        for step in pipeline:
            if isinstance(step, Mapping) and step.get("type") == "LoadImageFromFile":
                return cls(**{f.name: step[f.name] for f in fields(cls) if f.name in step})
        return cls()

    def read_image(self, path: str | Path, orientation: int | None = None) -> np.ndarray:
        """Read a file, and apply ``orientation``, which is by default its EXIF orientation."""
        header = read_header(path)
        pixels = decode_image(path, header, grayscale=self.color_type == "grayscale")
        if self.color_type != "unchanged":
            pixels = self.convert_pixels(path, header, pixels)
        return apply_exif_orientation(pixels, orientation or header.orientation)

    def check_array(self, image: object, channel_order: str = "BGR") -> np.ndarray:
        """Return ``image`` if it has the dtype and shape that :meth:`read_image` gives.

        Raises:
            InputError: The dtype or shape differs. An array does not declare its value range.
        """
        shapes = {"color": "(height, width, 3)", "grayscale": "(height, width)"}
        expected = "an array of shape (height, width) or (height, width, bands)"
        if self.color_type in shapes:
            expected = f"a uint8 array of shape {shapes[self.color_type]}, with values 0 to 255"
            expected += f" in {channel_order} order" if self.color_type == "color" else ""
        elif self.band_ranges:
            expected = f"a float32 array of shape (height, width, {len(self.band_ranges)})"
        if not isinstance(image, np.ndarray):
            raise InputError(f"An image must be {expected}, not {type(image).__name__}.")
        is_valid = image.size > 0 and image.ndim in (2, 3)
        if self.band_ranges:
            is_valid = image.dtype == np.float32 and image.shape[2:] == (len(self.band_ranges),)
        if self.color_type in shapes:
            band_shapes = [(3,)] if self.color_type == "color" else [(), (1,)]
            is_valid = is_valid and image.dtype == np.uint8 and image.shape[2:] in band_shapes
        if not is_valid:
            raise InputError(
                f"An image must be {expected}, not {image.dtype} of shape {image.shape}."
            )
        return image

    def convert_array(self, image: object) -> np.ndarray:
        """Convert an array of stored values to what :meth:`read_image` gives for its file.

        Three bands are in BGR order, and any other number in the file's order.
        """
        if not self.band_ranges:
            return self.check_array(image)
        pixels = ImageReader("unchanged").check_array(image)
        if pixels.dtype.kind not in "uif":
            raise InputError(f"An image must contain real numbers, not {pixels.dtype}.")
        header = ImageHeader(pixels.shape[1], pixels.shape[0], 1, "array", False, False)
        if pixels.ndim == 3 and pixels.shape[2] > 3:
            pixels = swap_red_and_blue(pixels)
        return self._convert_bands("The array", header, pixels)

    def convert_pixels(
        self, path: str | Path, header: ImageHeader, pixels: np.ndarray
    ) -> np.ndarray:
        """Convert the decoded ``pixels`` of the file ``path`` as ``color_type`` specifies."""
        if self.band_ranges:
            return self._convert_bands(path, header, pixels)
        if self.alpha != "ignore" and has_data_bands(header, pixels):
            raise _build_band_error(f"{path} has {pixels.shape[2]} bands")
        colors, alpha = split_bands(header, pixels)
        is_color = colors.shape[2] == 3
        if pixels.shape[2:] == (4,) and pixels.dtype == np.uint8:  # faster than a strided copy
            colors = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR)
        colors = self._scale_to_uint8(path, header, colors)
        if alpha is not None and self.alpha != "ignore":
            colors = self._composite_alpha(path, header, colors, alpha)
        if self.color_type == "color":
            return colors if is_color else cv2.cvtColor(colors, cv2.COLOR_GRAY2BGR)
        return cv2.cvtColor(colors, cv2.COLOR_BGR2GRAY) if is_color else colors[..., 0]

    def _convert_bands(
        self, path: str | Path, header: ImageHeader, pixels: np.ndarray
    ) -> np.ndarray:
        pixels, ranges, alpha = np.atleast_3d(pixels), self.band_ranges, None
        band_count, stored_count = len(ranges), pixels.shape[2]
        if stored_count != band_count:  # gray and color convert to each other, without alpha
            has_surplus_data = self.alpha != "ignore" and has_data_bands(header, pixels)
            if band_count not in (1, 3) or has_surplus_data:
                raise InputError(
                    f"{path} has {stored_count} band{'s' * (stored_count > 1)}, but the config "
                    f"expects {band_count}. Save it with the bands of the training images, or run "
                    "`advstyle init --alpha ignore` to use only the colors."
                )
            pixels, alpha = split_bands(header, pixels)
            pixels = pixels.repeat(3, 2) if pixels.shape[2] < band_count else pixels
            ranges = [*ranges] * (pixels.shape[2] // band_count)
        if pixels.dtype == np.uint8:
            ranges = [(0, header.max_value or 255)] * len(ranges)
        if pixels.shape[2] >= 3:
            pixels = swap_red_and_blue(pixels)  # to the file's order
        scaled = scale_bands(path, pixels, ranges, header.no_data)
        if alpha is not None and self.alpha != "ignore":
            scaled = self._composite_alpha(path, header, scaled, alpha)
        if scaled.shape[2] != 3:
            return scaled
        conversion = cv2.COLOR_RGB2BGR if band_count == 3 else cv2.COLOR_RGB2GRAY
        return np.atleast_3d(cv2.cvtColor(scaled, conversion))

    def _scale_to_uint8(
        self, path: str | Path, header: ImageHeader, pixels: np.ndarray
    ) -> np.ndarray:
        if pixels.dtype == np.uint8:
            if header.max_value is None:
                return pixels
            return np.rint(pixels * np.float32(255 / header.max_value)).clip(0, 255).astype("u1")
        is_float = pixels.dtype.kind == "f"
        if is_float and not np.isfinite(pixels).all():
            raise InputError(f"{path} contains NaN or infinite values. Replace them with numbers.")
        low, high = _parse_value_range(
            self.value_range or (0, _get_default_white(header, pixels.dtype))
        )
        _check_value_range(path, pixels, low, high, not (self.value_range or header.max_value))
        scaled = pixels.astype(np.float32)
        scaled -= low
        if is_float:
            scaled *= 255 / (high - low)
            scaled += 0.5
        else:  # keeps the 8 most significant bits of an n-bit range
            scaled *= 256 / (high - low + 1)
        return scaled.clip(0, 255, out=scaled).astype(np.uint8)

    def _composite_alpha(
        self, path: str | Path, header: ImageHeader, colors: np.ndarray, alpha: np.ndarray
    ) -> np.ndarray:
        opaque_value = _get_default_white(header, alpha.dtype)
        if self.value_range and alpha.dtype != np.uint8:  # alpha may have the scale of the colors
            smaller, larger = sorted([opaque_value, float(np.max(self.value_range))])
            opaque_value = smaller if 0 < alpha.max() <= smaller else larger
        minimum, is_auto = alpha.min(), self.alpha == "auto"
        if minimum >= opaque_value:
            return colors
        # Renderers and screen capture tools leave an unused alpha channel at any constant.
        if is_auto and minimum == alpha.max() and (colors != colors[0, 0]).any():
            return colors
        opacity = (alpha / np.float32(opaque_value)).clip(0, 1)[..., None]
        if is_auto and ((opacity > 0) & (opacity < 0.98)).mean() > 0.5:
            raise _build_band_error(f"{path} has an alpha band that varies like image data")
        if is_auto and _count_hidden_colors(colors, alpha) > _MAX_HIDDEN_COLOR_COUNT:
            raise _build_band_error(f"{path} has an alpha band that hides image content")
        foreground = colors if header.is_premultiplied else colors * opacity
        result = foreground + _BACKGROUNDS[self.alpha] * (1 - opacity)
        result = np.rint(result).clip(0, 255) if colors.dtype == np.uint8 else result
        if self.alpha != "black" and alpha.any() and result.min() >= 250:
            raise InputError(
                f"{path} is white on a transparent background. Set alpha='black' "
                f"{_SETTING_LOCATION} (init: --alpha black), or save it with an opaque background."
            )
        return result.astype(colors.dtype)


def describe_image_format(path: str | Path) -> str:
    """Decode a file and describe its bit depth and bands, as in ``16-bit RGB (12 bits used)``."""
    header = read_header(path)
    pixels = np.atleast_3d(decode_image(path, header))
    band_count = pixels.shape[2]
    has_alpha = header.has_alpha and not is_data_band(pixels[::4, ::4, -1])
    names = {2: "gray with alpha", 4: "RGB with alpha"} if has_alpha else {}
    bands = {1: "gray", 3: "RGB", **names}.get(band_count, f"with {band_count} bands")
    bit_depth = header.max_value.bit_length() if header.max_value else pixels.itemsize * 8
    if pixels.dtype.kind == "f":
        return f"{bit_depth}-bit float {bands}"
    if bit_depth <= 8:
        return f"{bit_depth}-bit {bands}"
    values = pixels[..., :-1] if has_alpha else pixels
    used_bit_count = int(_estimate_value_range(values)[1]).bit_length()
    is_partly_used = 0 < used_bit_count < bit_depth - 1
    return f"{bit_depth}-bit {bands}" + (f" ({used_bit_count} bits used)" if is_partly_used else "")


def _parse_value_range(value_range: object) -> ValueRange:
    match value_range:
        case [int() | float() as low, int() | float() as high] if low < high:
            return low, high
    raise InputError(f"value_range must be (low, high) with low < high, not {value_range!r}.")


def _get_default_white(header: ImageHeader, dtype: np.dtype) -> float:
    # Pillow saves 16-bit data as 32-bit integers.
    return header.max_value or (1 if dtype.kind == "f" else min(np.iinfo(dtype).max, 65535))


def _estimate_value_range(pixels: np.ndarray) -> tuple[float, float]:
    """Return the range of ``pixels`` without outliers, or (0, 0) if no value remains.

    Zero and the default white are excluded too: they mark missing data and burned-in text.
    """
    sentinel_value = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
    values = pixels[(pixels != 0) & (pixels != sentinel_value)]
    if not values.size:
        return 0, 0
    sample = values[:: values.size // 2**18 * 3 + 1]  # the stride covers all three channels
    quantiles = [_OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION]
    minimum, maximum = np.quantile(sample, quantiles, method="nearest").tolist()
    return minimum, maximum


def _check_value_range(
    path: str | Path, pixels: np.ndarray, low: float, high: float, is_default: bool
) -> None:
    """Raise an ``InputError`` if scaling from (``low``, ``high``) clips or darkens ``pixels``."""
    minimum, maximum = _estimate_value_range(pixels)
    is_float, tolerance = pixels.dtype.kind == "f", (high - low) * _RANGE_TOLERANCE
    is_unit_range = is_float and pixels.any() and max(-minimum, maximum) <= 1 + _RANGE_TOLERANCE
    if (minimum or maximum) and (minimum < low - tolerance or maximum > high + tolerance):
        problem, suggested_maximum = f"outside value_range=({low}, {high})", "WHITE"
    elif is_unit_range and tolerance > 1:
        problem, suggested_maximum = f"which are black in value_range=({low}, {high})", "1"
    elif is_default and 0 < maximum < (_MIN_FLOAT_PEAK if is_float else _MIN_16_BIT_PEAK):
        bit_depth = max(int(maximum).bit_length(), 8)
        problem = f"which are nearly black in the default range ({low}, {high})"
        problem += "" if is_float else f" and suggest a bit depth of {bit_depth}"
        suggested_maximum = "WHITE" if is_float else str(2**bit_depth - 1)
    else:
        return
    raise InputError(
        f"{path} contains {pixels.dtype} values from {minimum:g} to {maximum:g}, excluding "
        f"outliers, {problem}. Set the values of black and white, as in "
        f"value_range=(0, {suggested_maximum}), {_SETTING_LOCATION} "
        f"(init: --value-range 0,{suggested_maximum}), or save the file with 8 bits."
    )


def _count_hidden_colors(colors: np.ndarray, alpha: np.ndarray) -> int:
    """Count the distinct colors in a sample of the transparent pixels."""
    # Resampling leaves arbitrary colors along an edge.
    is_hidden = cv2.erode((alpha == 0).astype(np.uint8), np.ones((7, 7), np.uint8))
    hidden_colors = colors[is_hidden > 0]
    return len(np.unique(hidden_colors[:: len(hidden_colors) // 2048 + 1], axis=0))


def _build_band_error(description: str) -> InputError:
    return InputError(
        f"{description}. `advstyle init` writes a config that uses all bands. Otherwise, "
        f"{_SETTING_LOCATION}, set "
        "alpha='ignore' to use only the colors, or alpha='white' if the last band is "
        "transparency (init: --alpha ignore or white); or save the file as RGB."
    )
