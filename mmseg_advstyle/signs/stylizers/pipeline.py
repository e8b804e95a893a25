"""The adapter from a batched operation on signs to an OpenMMLab pipeline step."""

from abc import abstractmethod
from typing import Any, override

import numpy as np
from mmcv.transforms import BaseTransform
from torch import Tensor

from ...errors import InputError
from ..datasets.images import to_array, to_tensor
from .surface import build_ellipse_mask


class SignTransform(BaseTransform):
    """Changes ``results["img"]``, a BGR ``uint8`` crop of a sign, with probability ``prob``.

    It is restricted to ``results["sign_mask"]`` (H, W), in [0, 1], or by default to a central
    ellipse. Like the stock transforms, it draws from NumPy's global generator.
    """

    def __init__(self, prob: float = 1.0) -> None:
        if not 0 <= prob <= 1:
            raise InputError(f"prob must be in [0, 1], got {prob}.")
        self.prob = prob

    @abstractmethod
    def apply(self, images: Tensor, masks: Tensor, seed: int) -> Tensor:
        """Transform a batch of RGB ``uint8`` images within ``masks``."""

    @override
    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if np.random.rand() >= self.prob:
            return results
        pixels = results["img"]
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,):
            raise InputError(
                f"{type(self).__name__} needs 8-bit color images. Put it before any step that "
                "normalizes them."
            )
        images = to_tensor([pixels]).flip(1)
        masks = build_ellipse_mask(images)
        if "sign_mask" in results:
            masks = masks.new_tensor(results["sign_mask"])[None, None]
        results["img"] = to_array(self.apply(images, masks, np.random.randint(2**31))[0].flip(0))
        return results
