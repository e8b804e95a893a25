"""A config's test pipeline, applied to images that belong to no data set."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from PIL import Image, ImageOps

from .image_files import ImageHeader, swap_red_and_blue
from .images import ImageReader
from .pipeline import PipelineStep, adapt_pipeline, get_step_type

type ImageLike = np.ndarray | Image.Image | str | os.PathLike[str]

PackedImage = dict[str, Any]
"""The ``inputs`` tensor and the ``data_samples`` of one image."""

_PLAIN_MODES = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")
"""Pillow's modes whose arrays are gray or RGB values, with any alpha channel last."""


def swaps_red_and_blue(reader: ImageReader, channel_count: int) -> bool:
    """Return whether ``reader`` gives the first three of a file's channels in reverse order."""
    return channel_count == 3 or (channel_count > 3 and reader.color_type == "unchanged")


class InputPipeline:
    """Validates and packs image arrays. ``image_reader`` reads files to such arrays.

    Args:
        steps: The configs of the transforms.
        scope: The registry scope of their types, whatever the current default scope is.
    """

    def __init__(self, steps: Sequence[PipelineStep], scope: str) -> None:
        steps = [step for step in steps if get_step_type(step) != "LoadAnnotations"]
        steps, self.image_reader = adapt_pipeline(steps)
        with DefaultScope.overwrite_default_scope(scope):
            self.transforms = Compose(steps)

    def __call__(self, image: np.ndarray) -> PackedImage:
        """Transform and pack an array of the dtype and shape that ``image_reader`` returns."""
        image = np.ascontiguousarray(self.image_reader.check_array(image))
        size = image.shape[:2]
        return self.transforms(dict(img=image, img_shape=size, ori_shape=size))

    def load_image(self, image: object, channel_order: str = "BGR") -> np.ndarray:
        """Convert a path, a PIL image or an array of stored values as ``image_reader`` would.

        Args:
            image: The image. A path's or PIL image's EXIF orientation is applied.
            channel_order: ``BGR`` or ``RGB``, for an array.
        """
        reader = self.image_reader
        if isinstance(image, (str, os.PathLike)):
            return reader.read_image(os.path.expanduser(image))
        if isinstance(image, Image.Image):
            return _convert_pil_image(reader, image)
        if channel_order == "RGB" and isinstance(image, np.ndarray):
            if not reader.band_ranges:
                reader.check_array(image, channel_order)
            if image.ndim == 3 and swaps_red_and_blue(reader, image.shape[2]):
                image = swap_red_and_blue(image)
        return reader.convert_array(image)


def _convert_pil_image(reader: ImageReader, image: Image.Image) -> np.ndarray:
    name, has_alpha = getattr(image, "filename", "") or "The image", image.has_transparency_data
    image = ImageOps.exif_transpose(image)
    if image.mode not in _PLAIN_MODES or (has_alpha and image.mode in ("L", "RGB")):
        image = image.convert("RGBA" if has_alpha else "RGB")
    pixels = np.asarray(image)
    pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    if image.mode.startswith("RGB"):
        pixels = swap_red_and_blue(pixels)
    if reader.color_type == "unchanged":
        return pixels
    header = ImageHeader(*image.size, 1, "PIL", False, image.mode.endswith("A"))
    return reader.convert_pixels(name, header, pixels)
