"""Conversion of files and arrays to the network's square inputs."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ...data.images import ImageReader
from ...errors import InputError

Box = tuple[float, float, float, float]
ImageInput = str | Path | np.ndarray

DEFAULT_BOX: Box = (1 / 12, 1 / 12, 11 / 12, 11 / 12)
"""The box of an unannotated sign: GTSRB's margin is a tenth of the sign."""


def read_rgb(path: str | Path, alpha: str = "auto") -> np.ndarray:
    """Read a file as upright 8-bit RGB; see :class:`ImageReader` for ``alpha``."""
    return cv2.cvtColor(ImageReader(alpha=alpha).read_image(path), cv2.COLOR_BGR2RGB)


def to_tensor(images: Sequence[np.ndarray]) -> Tensor:
    """Stack (H, W, 3) arrays into a (B, 3, H, W) tensor."""
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2)


def to_array(image: Tensor) -> np.ndarray:
    """Convert a (3, H, W) tensor to an (H, W, 3) array."""
    return image.permute(1, 2, 0).contiguous().cpu().numpy()


def encode_png(pixels: np.ndarray) -> bytes:
    """Encode an RGB array as PNG."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "png", compress_level=1)
    return file.getvalue()


@dataclass(frozen=True)
class Letterbox:
    """Crops ``trim`` from each side, resizes the longer side to ``size``, and pads to a square."""

    size: int
    trim: float = 0.0

    def __post_init__(self) -> None:
        if self.size < 16 or self.size % 8 or not 0 <= self.trim <= 0.25:
            raise InputError(
                f"size must be a multiple of 8 and at least 16, and trim in [0, 0.25], got "
                f"{self.size} and {self.trim}."
            )

    def resize_and_pad(self, pixels: np.ndarray, box: Box, fill: int = 0) -> tuple[np.ndarray, Box]:
        """Return the square image, and ``box`` in it. Boxes are fractions of their image."""
        full_size = np.array(pixels.shape[1::-1])
        margin = (full_size * self.trim).round().astype(int)
        crop_size = full_size - 2 * margin
        width, height = scaled_size = (
            (crop_size * self.size / crop_size.max()).round().astype(int).clip(1)
        )
        left, top = offset = (self.size - scaled_size) // 2
        square = np.full((self.size, self.size, 3), fill, np.uint8)
        square[top : top + height, left : left + width] = cv2.resize(
            pixels[margin[1] : margin[1] + crop_size[1], margin[0] : margin[0] + crop_size[0]],
            (int(width), int(height)),
            interpolation=cv2.INTER_AREA if crop_size.max() > self.size else cv2.INTER_LINEAR,
        )
        new_box = (
            (np.reshape(box, (2, 2)) * full_size - margin) * scaled_size / crop_size + offset
        ) / self.size
        return square, tuple(new_box.ravel().tolist())

    def __call__(self, image: ImageInput) -> np.ndarray:
        """Return the square image for a file or an RGB array."""
        if isinstance(image, (str, Path)):
            pixels = read_rgb(image)
        else:
            pixels = ImageReader().check_array(np.asarray(image), "RGB")
        return self.resize_and_pad(pixels, DEFAULT_BOX)[0]
