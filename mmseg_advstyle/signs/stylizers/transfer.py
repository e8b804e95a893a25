"""Style transfer as a pipeline step."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np
from mmengine.registry import TRANSFORMS
from torch import Tensor

from ...data.discovery import describe_directory
from ...data.streams import list_image_files
from ...errors import InputError
from ..datasets.images import Letterbox, to_tensor
from .building import build_stylizer
from .pipeline import SignTransform
from .surface import build_ellipse_mask

_MAX_IMAGE_COUNT = 4096


def _read_images(directory: str | Path, letterbox: Letterbox) -> Tensor:
    files = list_image_files(directory)
    if not files:
        raise InputError(f"Expected images of signs, but {describe_directory(directory)}.")
    indices = np.linspace(0, len(files) - 1, min(len(files), _MAX_IMAGE_COUNT)).round().astype(int)
    return to_tensor([letterbox(files[index]) for index in indices])


@TRANSFORMS.register_module()
class SignStyleTransfer(SignTransform):
    """Gives a sign the style of the images in ``styles``. It is trained once, on construction.

    Args:
        styles: A directory of degraded signs, such as a round's buffer.
        clean: A directory of clean signs. Of each directory, up to 4,096 images are read.
        stylizer: A config; by default ``NeuralStylizer``'s.
        size: The side length of the training images. It should be close to the pipeline's.
    """

    def __init__(
        self,
        styles: str | Path,
        clean: str | Path,
        stylizer: Mapping[str, Any] | None = None,
        size: int = 48,
        prob: float = 0.5,
        seed: int = 0,
    ) -> None:
        super().__init__(prob)
        style_images, clean_images = (
            _read_images(directory, Letterbox(size)) for directory in (styles, clean)
        )
        self.stylizer = build_stylizer(stylizer or dict(type="NeuralStylizer"))
        self.stylizer.fit(style_images, clean_images, build_ellipse_mask(clean_images), seed)

    @override
    def apply(self, images: Tensor, masks: Tensor, seed: int) -> Tensor:
        return self.stylizer(images, masks, seed).images
