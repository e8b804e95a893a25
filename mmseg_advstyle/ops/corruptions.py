"""Noise, blur and JPEG compression at ImageNet-C's severities (Hendrycks and Dietterich, 2019).

Images are (H, W, bands) float32 from 0 to 255, and three bands are in BGR order.
"""

import cv2
import numpy as np

MAX_SEVERITY = 5


def add_gaussian_noise(image: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Add independent Gaussian noise to each value."""
    std = 255 * (0.08, 0.12, 0.18, 0.26, 0.38)[severity - 1]
    return _clip(image + std * rng.standard_normal(image.shape, np.float32), image)


def add_shot_noise(image: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Replace each value by a Poisson count of photons, of which white has 60 to 3."""
    scale = (60, 25, 12, 5, 3)[severity - 1] / 255
    return _clip(rng.poisson(image.clip(min=0) * scale).astype(np.float32) / scale, image)


def add_impulse_noise(image: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Set a fraction of the values to black or white."""
    fraction = (0.03, 0.06, 0.09, 0.17, 0.27)[severity - 1]
    uniform = rng.random(image.shape, np.float32)
    return np.where(uniform < fraction, np.float32(255) * (uniform < fraction / 2), image)


def apply_defocus_blur(image: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Convolve with a disk, whose edge is smoothed from severity 2."""
    radius = (3, 4, 6, 8, 10)[severity - 1]
    rows, columns = np.ogrid[-radius - 1 : radius + 2, -radius - 1 : radius + 2]
    disk = (rows**2 + columns**2 <= radius**2).astype(np.float32)
    disk = (
        cv2.GaussianBlur(disk, (3, 3), 0.5, borderType=cv2.BORDER_CONSTANT)
        if severity > 1
        else disk
    )
    return cv2.filter2D(image, -1, disk / disk.sum()).reshape(image.shape)


def apply_jpeg(image: np.ndarray, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Compress and decode a color image, or each band of any other image."""
    options = [cv2.IMWRITE_JPEG_QUALITY, (25, 18, 15, 10, 7)[severity - 1]]
    pixels = image.round().clip(0, 255).astype(np.uint8, order="C")
    decoded = []
    for plane in [pixels] if image.shape[2] == 3 else cv2.split(pixels):
        decoded.append(cv2.imdecode(cv2.imencode(".jpg", plane, options)[1], cv2.IMREAD_UNCHANGED))
    return np.dstack(decoded).astype(np.float32)


CORRUPTIONS = {
    "gaussian_noise": add_gaussian_noise,
    "shot_noise": add_shot_noise,
    "impulse_noise": add_impulse_noise,
    "defocus_blur": apply_defocus_blur,
    "jpeg": apply_jpeg,
}


def _clip(corrupted: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Clip to (0, 255), extended to the highlights of ``image``."""
    return corrupted.clip(min(image.min(), 0), max(image.max(), 255))
