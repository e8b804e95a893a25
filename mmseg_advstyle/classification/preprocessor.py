"""Augmentation of whole batches on the device, so that the loader only has to select images."""

import random
from collections.abc import Sequence
from typing import Any, override

import torch
from mmpretrain.models import ClsDataPreprocessor
from mmpretrain.registry import MODELS
from torch import Tensor

from ..core.validation import check_range
from ..errors import InputError
from ..ops import color
from ..ops.geometry import crop_and_resize, sample_crop_boxes
from .labels import to_data_samples


def _sample_uniform(images: Tensor, low: float, high: float) -> Tensor:
    """Sample one value for each image, (B, 1, 1, 1)."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(low, high)


@MODELS.register_module()
class BatchPreprocessor(ClsDataPreprocessor):
    """MMPretrain's preprocessor, which in training first augments the batch.

    Args:
        crop_area: The range of a random crop's relative area. The crop is resized to the image.
        flip_prob: The probability of a horizontal flip.
        jitter_strength: The largest deviation from 1 of the brightness, contrast and saturation
            factors.
        hue: The largest rotation of the hue, as a fraction of the color circle.
        grayscale_prob: The probability of conversion to grayscale.
        mirror: Append the horizontally flipped images, which doubles the batch.
        **kwargs: See ``ClsDataPreprocessor``.
    """

    def __init__(
        self,
        *,
        crop_area: Sequence[float] | None = None,
        flip_prob: float = 0.0,
        jitter_strength: float = 0.0,
        hue: float = 0.0,
        grayscale_prob: float = 0.0,
        mirror: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for area in crop_area or ():
            check_range("BatchPreprocessor", "crop_area", area, 0, 1)
        check_range("BatchPreprocessor", "flip_prob", flip_prob, 0, 1)
        check_range("BatchPreprocessor", "jitter_strength", jitter_strength, 0, 1)
        check_range("BatchPreprocessor", "hue", hue, 0, 0.5)
        check_range("BatchPreprocessor", "grayscale_prob", grayscale_prob, 0, 1)
        self.crop_area, self.mirror = crop_area, mirror
        self.flip_prob, self.grayscale_prob = flip_prob, grayscale_prob
        self.augments = any((crop_area, flip_prob, jitter_strength, hue, grayscale_prob, mirror))
        scalings = color.adjust_brightness, color.adjust_contrast, color.adjust_saturation
        self.color_adjustments: list[Any] = [
            (scale, 1 - jitter_strength, 1 + jitter_strength)
            for scale in scalings
            if jitter_strength
        ]
        self.color_adjustments += [(color.adjust_hue, -hue, hue)] if hue else []

    @override
    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        inputs = self.cast_data(data["inputs"])
        targets: Any = data.get("data_samples")
        if is_tensor := isinstance(targets, Tensor):
            targets = self.cast_data(targets)
        if not isinstance(inputs, Tensor) and len({image.shape for image in inputs}) == 1:
            inputs = torch.stack(inputs)
        if training and self.augments:
            if not isinstance(inputs, Tensor):
                raise InputError(
                    "BatchPreprocessor augments images of one size. Add a Resize to the "
                    "training pipeline."
                )
            with torch.autocast(inputs.device.type, enabled=False):  # loaders give BGR
                inputs = self.augment_images(inputs.flip(1) / 255).flip(1).mul_(255)
            if self.mirror:
                inputs = torch.cat([inputs, inputs.flip(3)])
                targets = (
                    targets.repeat(2) if is_tensor else [*targets, *(t.clone() for t in targets)]
                )
        if self.to_onehot and is_tensor:
            targets = to_data_samples(targets)
        return super().forward(dict(inputs=inputs, data_samples=targets), training)

    def augment_images(self, images: Tensor) -> Tensor:
        """Augment RGB ``images`` in [0, 1]. All get the color adjustments in one random order."""
        if self.crop_area:
            boxes = sample_crop_boxes(len(images), self.crop_area, images.device)
            images = crop_and_resize(images, boxes)
        if self.flip_prob:
            is_flipped = _sample_uniform(images, 0, 1) < self.flip_prob
            images = torch.where(is_flipped, images.flip(3), images)
        for adjust, low, high in random.sample(self.color_adjustments, len(self.color_adjustments)):
            images = adjust(images, _sample_uniform(images, low, high))
        if self.grayscale_prob:
            is_gray = _sample_uniform(images, 0, 1) < self.grayscale_prob
            images = torch.where(is_gray, color.compute_luma(images), images)
        return images
