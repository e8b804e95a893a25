"""Color transforms for BGR or multi-band images from 0 to 255."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, override

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.registry import TRANSFORMS

from ..errors import InputError
from ..ops.color import BRIGHTNESS, CONTRAST, HUE, SATURATION, apply_adjustments

_LUMA = np.array([0.114, 0.587, 0.299])  # of blue, green and red


def adjust_brightness(image: np.ndarray, factor: float) -> np.ndarray:
    """Multiply the image by ``factor``."""
    return cv2.convertScaleAbs(image, alpha=factor)


def adjust_contrast(image: np.ndarray, factor: float) -> np.ndarray:
    """Scale the distance of each value from the mean luma by ``factor``."""
    mean_luma = float(_LUMA @ cv2.sumElems(image)[:3]) / (image.size // 3)
    levels = np.arange(256) * factor + (1 - factor) * mean_luma
    return cv2.LUT(image, levels.round().clip(0, 255).astype(np.uint8))


def adjust_saturation(image: np.ndarray, factor: float) -> np.ndarray:
    """Scale the distance of each pixel from its luma by ``factor``."""
    return cv2.transform(image, factor * np.eye(3) + (1 - factor) * _LUMA)


def adjust_hue(image: np.ndarray, shift: float) -> np.ndarray:
    """Rotate the hue by the fraction ``shift`` of the hue circle.

    Conversion to 8-bit HSV is slower, and has errors of up to 12 levels. Each third of the circle
    permutes the channels. The remainder, at most a sixth, preserves each pixel's maximum and
    minimum, and moves a channel by the difference of the other two beyond a threshold.
    """
    thirds = round(3 * shift)
    sixths = 6 * shift - 2 * thirds
    planes = cv2.split(image)
    maximum, minimum = reduce(cv2.max, planes), reduce(cv2.min, planes)
    threshold = cv2.convertScaleAbs(maximum - minimum, alpha=1 - abs(sixths))
    offset_planes = [cv2.add(plane, threshold) for plane in planes]  # OpenCV saturates at 0 and 255
    direction, rotated_planes = 1 if sixths > 0 else -1, []
    for channel in range(thirds, thirds + 3):
        current, previous, following = ((channel + i) % 3 for i in (0, direction, -direction))
        plane = cv2.subtract(planes[previous], offset_planes[following])
        cv2.add(plane, planes[current], plane)
        cv2.subtract(plane, cv2.subtract(planes[following], offset_planes[previous]), plane)
        rotated_planes.append(cv2.min(cv2.max(plane, minimum, plane), maximum, plane))
    return cv2.merge(rotated_planes)


_ADJUSTMENTS = {
    BRIGHTNESS: adjust_brightness,
    CONTRAST: adjust_contrast,
    SATURATION: adjust_saturation,
    HUE: adjust_hue,
}


def _adjust_bands(image: np.ndarray, adjustments: Sequence[tuple[int, float]]) -> np.ndarray:
    """Apply the adjustments in floating point, to any number of bands."""
    planes = np.atleast_3d(image).transpose(2, 0, 1)[None, ::-1].astype(np.float32, order="C")
    steps = [(kind, torch.tensor(parameter)) for kind, parameter in adjustments]
    planes = apply_adjustments(torch.from_numpy(planes).div_(255), steps).mul_(255).numpy()
    pixels = planes[0, ::-1].transpose(1, 2, 0).reshape(image.shape)
    return (pixels.round() if image.dtype == np.uint8 else pixels).astype(image.dtype, order="C")


def build_blur_kernel(sigma: float) -> np.ndarray:
    """Return a Gaussian truncated at 3.5 standard deviations; for ``sigma=0``, the identity."""
    return cv2.getGaussianKernel(2 * int(3.5 * sigma) + 1, sigma, cv2.CV_32F).ravel()


def apply_gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur. ``cv2.GaussianBlur``, which uses fixed point, is slower."""
    if len(kernel := build_blur_kernel(sigma)) == 1:
        return image
    return cv2.sepFilter2D(image, -1, kernel, kernel, borderType=cv2.BORDER_REPLICATE)


@TRANSFORMS.register_module()
class RandomColorJitter(BaseTransform):
    """torchvision's ``ColorJitter`` on OpenCV's faster kernels: four adjustments in random order.

    Images with other than three bands have no hue, and their luma is the mean of the bands.

    Args:
        brightness: The brightness factor is sampled from ``[1 - brightness, 1 + brightness]``.
        contrast: The same for the contrast factor.
        saturation: The same for the saturation factor.
        hue: The shift is sampled from ``[-hue, hue]``, as a fraction of the hue circle.
        prob: The probability that an image is changed.
    """

    def __init__(
        self,
        brightness: float = 0.4,
        contrast: float = 0.4,
        saturation: float = 0.4,
        hue: float = 0.1,
        prob: float = 0.5,
    ) -> None:
        strengths = {BRIGHTNESS: brightness, CONTRAST: contrast, SATURATION: saturation}
        self.ranges = [
            (kind, max(1 - strength, 0), 1 + strength)
            for kind, strength in strengths.items()
            if strength
        ]
        self.ranges += [(HUE, -hue, hue)] if hue else []
        self.prob = prob

    def sample_adjustments(self, image: np.ndarray) -> list[tuple[int, float]]:
        """Sample the ``(adjustment, parameter)`` pairs for ``image``, in order of application."""
        if image.dtype not in (np.uint8, np.float32):
            raise InputError(
                f"RandomColorJitter needs values from 0 to 255, got {image.dtype}. Set "
                "color_type='bands' in LoadImageFromFile, or remove it from the pipeline."
            )
        if np.random.rand() >= self.prob:
            return []
        ranges = [self.ranges[index] for index in np.random.permutation(len(self.ranges))]
        return [(kind, np.random.uniform(low, high)) for kind, low, high in ranges]

    @override
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = results["img"]
        adjustments = self.sample_adjustments(image)
        if image.dtype == np.uint8 and image.shape[2:] == (3,):
            for kind, parameter in adjustments:
                image = _ADJUSTMENTS[kind](image, parameter)
        elif adjustments:
            image = _adjust_bands(image, adjustments)
        results["img"] = image
        return results


@TRANSFORMS.register_module()
class RandomGaussianBlur(BaseTransform):
    """A Gaussian blur of random strength.

    Args:
        sigma_range: The range from which the standard deviation, in pixels, is sampled uniformly.
        prob: The probability that an image is changed.
    """

    def __init__(self, sigma_range: Sequence[float] = (0.15, 1.3), prob: float = 1.0) -> None:
        self.sigma_range = sigma_range[0], sigma_range[1]
        self.prob = prob

    def sample_sigma(self) -> float:
        """Sample the standard deviation for one image; 0 leaves it unchanged."""
        return np.random.uniform(*self.sigma_range) if np.random.rand() < self.prob else 0.0

    @override
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results["img"] = apply_gaussian_blur(results["img"], self.sample_sigma())
        return results
