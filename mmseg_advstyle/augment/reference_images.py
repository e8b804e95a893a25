"""The base class of augmenters that take styles from a directory of unlabeled images."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.logging import print_log
from torch import Tensor

from ..core.validation import check_range
from ..data.domains import map_with_progress, select_evenly_spaced_indices
from ..data.frames import is_video, list_frame_files
from ..data.images import ImageReader
from ..errors import InputError
from .base import Augmenter


class ReferenceAugmenter(Augmenter):
    """An augmenter that pairs each image with a random reference image.

    The references are read at the first call, so testing and exporting do not need them. They stay
    on the device as 8-bit pixels, and are not saved in checkpoints.

    Args:
        reference_directory: It is searched recursively.
        image_count: The number of references to use, evenly spaced in the order of their names.
        image_size: The side to which they are resized.
        to_rgb: Whether the network takes RGB, as in the data preprocessor's config.
        **kwargs: See :class:`Augmenter`. ``clamp`` must be true.
    """

    def __init__(
        self,
        reference_directory: str | Path = "data/style_references",
        *,
        image_count: int = 256,
        image_size: int = 256,
        to_rgb: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.get_bounds()
        check_range(type(self).__name__, "image_count", image_count, 1)
        check_range(type(self).__name__, "image_size", image_size, 2)
        self.reference_directory, self.to_rgb = reference_directory, to_rgb
        self.image_count, self.image_size = image_count, image_size
        # Not a buffer, since EMA copies the buffers between models and needs constant shapes.
        self._references: Tensor | None = None

    def sample_references(self, images: Tensor) -> Tensor:
        """Return a normalized reference for each of ``images``, (B, C, image_size, image_size)."""
        if self._references is None:
            self._references = self._read_references(images.shape[1])
        self._references = self._references.to(images.device)
        indices = torch.randint(len(self._references), (len(images),), device=images.device)
        black, white = self.get_bounds().to(images)
        return black.lerp(white, self._references[indices].to(images) / 255)

    def _read_references(self, channel_count: int) -> Tensor:
        owner, directory = type(self).__name__, self.reference_directory
        if channel_count not in (1, 3):
            raise InputError(f"{owner} needs images of 1 or 3 channels, got {channel_count}.")
        remedy = f"Put {owner}'s reference images there, or set its reference_directory."
        try:
            paths = [path for path in list_frame_files([directory]).values() if not is_video(path)]
        except InputError as error:
            raise InputError(f"{error} {remedy}") from None
        if not paths:
            raise InputError(f"{directory} holds videos, but no image. {remedy}")
        selected = [paths[index] for index in select_evenly_spaced_indices(paths, self.image_count)]
        print_log(
            f"{owner}: using {len(selected)} of {len(paths):,} images in {directory}", "current"
        )
        reader = ImageReader("color" if channel_count == 3 else "grayscale")

        def read_reference(path: Path) -> np.ndarray:
            image, size = reader.read_image(path), self.image_size
            interpolation = cv2.INTER_AREA if max(image.shape[:2]) > size else cv2.INTER_LINEAR
            resized = np.atleast_3d(cv2.resize(image, (size, size), interpolation=interpolation))
            return (resized[..., ::-1] if self.to_rgb else resized).round().astype(np.uint8)

        pixels = np.stack(list(map_with_progress(read_reference, selected, "reference images")))
        return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
