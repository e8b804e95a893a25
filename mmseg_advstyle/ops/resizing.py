"""Resizing images for networks that constrain their input size."""

import torch.nn.functional as F
from torch import Tensor


def resize_to_multiple(images: Tensor, divisor: int) -> Tensor:
    """Upsample ``images``, (B, C, H, W), to the next sides that are multiples of ``divisor``.

    Unlike padding, this keeps an output of any resolution aligned with the image.
    """
    if divisor == 1:
        return images
    size = [(side + divisor - 1) // divisor * divisor for side in images.shape[2:]]
    return F.interpolate(images, size, mode="bilinear")
