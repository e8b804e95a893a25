"""RandStyle: the AdvStyle paper's baseline with random styles, as an augmenter and a transform."""

from collections.abc import Sequence
from typing import Any, Literal, override

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.registry import MODELS, TRANSFORMS
from torch import Tensor

from .step_size import STEP_RANGE, SizedStyleAugmenter


@MODELS.register_module()
class RandStyle(SizedStyleAugmenter):
    """Adds independent Gaussian noise to each channel's mean and standard deviation.

    Args:
        deviation: The standard deviation of the noise, in the units of the normalized image. The
            paper gives no value. With ``"auto"``, the noise gives only the direction, and the step
            has the size of AdvStyle's with ``gamma="auto"``.
        step_range: See :class:`SizedStyleAugmenter`.
        **kwargs: See :class:`Augmenter`.
    """

    def __init__(
        self,
        deviation: float | Literal["auto"] = 0.3,
        *,
        step_range: Sequence[float] = STEP_RANGE,
        **kwargs: Any,
    ) -> None:
        super().__init__("deviation", deviation, step_range, **kwargs)
        self.deviation = deviation

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        if self.deviation == "auto":
            return self.apply_step(mu, sigma, torch.randn_like(torch.stack([mu, sigma])))
        return (
            mu + self.deviation * torch.randn_like(mu),
            sigma + self.deviation * torch.randn_like(sigma),
        )


@TRANSFORMS.register_module(name="RandStyle")
class RandStyleTransform(BaseTransform):
    """Applies :class:`RandStyle` in a data pipeline, where it replaces the image.

    Args:
        deviation: The standard deviation of the noise, in units of ``std``.
        std: The model's normalization, in the image's channel order. By default ImageNet's.
        prob: The probability that an image is changed.
    """

    def __init__(
        self,
        deviation: float = 0.3,
        std: float | Sequence[float] = (57.375, 57.12, 58.395),
        prob: float = 0.5,
    ) -> None:
        self.augmenter = RandStyle(deviation, mean=0.0, std=std, pixel_range=(0, 255))
        self.std = torch.tensor(std).view(-1, 1, 1)
        self.prob = prob

    @override
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.rand() < self.prob:
            image = results["img"]
            pixels = torch.from_numpy(np.atleast_3d(image).astype(np.float32)).permute(2, 0, 1)
            pixels = (self.augmenter(pixels[None] / self.std)[0] * self.std).permute(1, 2, 0)
            pixels = pixels.round() if image.dtype.kind in "iu" else pixels
            results["img"] = pixels.numpy().astype(image.dtype, order="C").reshape(image.shape)
        return results
