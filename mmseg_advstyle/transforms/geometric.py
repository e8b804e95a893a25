"""RobustNet's random scale and crop, which resizes only the pixels that the crop keeps."""

from collections.abc import Sequence
from typing import Any, NamedTuple, override

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from ..core.structures import IGNORE_INDEX
from ..errors import InputError


class Window(NamedTuple):
    """Along one axis, the source pixels that a crop covers, and their range in the crop."""

    source: slice
    target: slice


def sample_window(length: int, crop_size: int, scale: float, center: int | None = None) -> Window:
    """Sample a crop of an axis that is scaled, and padded at both ends if it is then too short."""
    scaled_length = max(int(length * scale), 1)
    padding = (crop_size - scaled_length) // 2 + 1 if scaled_length < crop_size else 0
    max_start = scaled_length + 2 * padding - crop_size
    if center is None:
        start = np.random.randint(max_start + 1)
    else:
        start = min(max(int(center * scale) + padding - np.random.randint(crop_size), 0), max_start)
    scaled_start = max(start - padding, 0)
    scaled_stop = min(start - padding + crop_size, scaled_length)
    # Rounded to source pixels, so the crop is within half a pixel of the sampled position.
    source_start = min(round(scaled_start * length / scaled_length), length - 1)
    source_stop = max(round(scaled_stop * length / scaled_length), source_start + 1)
    return Window(
        slice(source_start, source_stop),
        slice(scaled_start + padding - start, scaled_stop + padding - start),
    )


def _resize_image(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize with PyTorch's vectorized version of Pillow's antialiased bicubic filter."""
    pixels = torch.from_numpy(np.array(np.atleast_3d(image))).unsqueeze(0).permute(0, 3, 1, 2)
    pixels = pixels if image.dtype == np.uint8 else pixels.float()
    pixels = F.interpolate(pixels, size, mode="bicubic", antialias=True)
    return pixels[0].permute(1, 2, 0).numpy().reshape(*size, *image.shape[2:])


def _resize_label(label: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(label, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)


@TRANSFORMS.register_module()
class RandomScaleCrop(BaseTransform):
    """Scales by a random factor, pads with black (label 255) if needed, and crops.

    If the sampler has set a ``center``, the crop contains it.

    Args:
        crop_size: Height and width, or one number for both.
        scale_range: The range from which the factor is sampled uniformly.
        flip_prob: The probability of a horizontal flip. A separate ``RandomFlip`` is equivalent,
            but returns a negative-stride view that slows the following steps.
    """

    def __init__(
        self,
        crop_size: int | Sequence[int],
        scale_range: Sequence[float] = (0.5, 2.0),
        flip_prob: float = 0.0,
    ) -> None:
        self.flip_prob = flip_prob
        self.crop_size = (crop_size,) * 2 if isinstance(crop_size, int) else tuple(crop_size)
        self.scale_range = scale_range[0], scale_range[1]
        if len(self.crop_size) != 2 or min(*self.crop_size, *self.scale_range) <= 0:
            raise InputError(
                f"crop_size and scale_range must be positive, got {crop_size} and {scale_range}."
            )

    @override
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        scale = np.random.uniform(*self.scale_range)
        height, width = results["img"].shape[:2]
        x, y = results.get("center") or (None, None)
        rows = sample_window(height, self.crop_size[0], scale, y)
        columns = sample_window(width, self.crop_size[1], scale, x)
        size = (rows.target.stop - rows.target.start, columns.target.stop - columns.target.start)
        should_flip = self.flip_prob and np.random.rand() < self.flip_prob
        for key in ("img", *results.get("seg_fields", ())):
            resize, fill_value = (
                (_resize_image, 0) if key == "img" else (_resize_label, IGNORE_INDEX)
            )
            output = window = resize(results[key][rows.source, columns.source], size)
            if size != self.crop_size:
                output = np.full((*self.crop_size, *window.shape[2:]), fill_value, window.dtype)
                output[rows.target, columns.target] = window
            results[key] = cv2.flip(output, 1) if should_flip else output
        results["img_shape"] = self.crop_size
        return results
