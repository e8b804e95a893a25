"""Color adjustments of a whole batch, with parameters for each image.

Images are RGB from 0 to 1, (B, 3, H, W), and parameters are (B, 1, 1, 1). Images with another
number of bands have no hue, and their luma is the mean of the bands.
"""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)

# The shortest sequence that holds every order of the four adjustments as a subsequence.
_JITTER_SEQUENCE = (0, 1, 2, 3, 0, 1, 2, 0, 3, 1, 0, 2)


def compute_luma(images: Tensor) -> Tensor:
    """Return the luma, (B, 1, H, W)."""
    if images.shape[-3] != 3:
        return images.mean(-3, keepdim=True)
    red, green, blue = images.split(1, -3)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def adjust_brightness(images: Tensor, factor: Tensor) -> Tensor:
    """Scale the pixels by ``factor``."""
    return (images * factor).clamp_(0, 1)


def adjust_contrast(images: Tensor, factor: Tensor) -> Tensor:
    """Scale the distance from the image's mean luma by ``factor``."""
    mean = compute_luma(images.mean((2, 3), keepdim=True))
    return torch.addcmul(mean * (1 - factor), images, factor).clamp_(0, 1)


def adjust_saturation(images: Tensor, factor: Tensor) -> Tensor:
    """Scale the distance from each pixel's luma by ``factor``."""
    return torch.addcmul(compute_luma(images) * (1 - factor), images, factor).clamp_(0, 1)


def adjust_hue(images: Tensor, shift: Tensor) -> Tensor:
    """Add ``shift`` to the HSV hue, whose period is 1. Saturation and value do not change."""
    if images.shape[1] != 3:
        return images
    red, green, blue = images.split(1, 1)
    maximum = red.maximum(green).maximum(blue)
    chroma = maximum - red.minimum(green).minimum(blue)
    inverse_chroma = chroma.clamp(min=1e-8).reciprocal_()
    sector = torch.where(
        maximum == red,
        (green - blue) * inverse_chroma,
        torch.where(
            maximum == green, (blue - red) * inverse_chroma + 2, (red - green) * inverse_chroma + 4
        ),
    )
    # A channel equals the maximum within 1/6 of its primary's hue, and the minimum beyond 2/6.
    primary_hues = torch.arange(3, device=images.device).view(3, 1, 1) / 3
    distance = (sector / 6 + shift) - primary_hues
    attenuation = distance.sub_(distance.round()).abs_().mul_(6).sub_(1).clamp_(0, 1)
    return torch.addcmul(maximum, chroma, attenuation, value=-1)


def pack_jitter_parameters(adjustments: Sequence[tuple[int, float]]) -> list[float]:
    """Encode one image's ``(adjustment, parameter)`` pairs, in order, for :func:`apply_jitter`."""
    parameters = [0.0 if adjustment == HUE else 1.0 for adjustment in _JITTER_SEQUENCE]
    index = -1
    for adjustment, parameter in adjustments:
        index = _JITTER_SEQUENCE.index(adjustment, index + 1)
        parameters[index] = parameter
    return parameters


def apply_jitter(images: Tensor, parameters: Tensor) -> Tensor:
    """Adjust each image in the order encoded in its row of :func:`pack_jitter_parameters`."""
    steps = zip(_JITTER_SEQUENCE, parameters[..., None, None, None].unbind(1), strict=True)
    return apply_adjustments(images, steps)


def apply_adjustments(images: Tensor, steps: Iterable[tuple[int, Tensor]]) -> Tensor:
    """Apply ``(adjustment, parameter)`` pairs. The part of a value outside [0, 1] is preserved."""
    functions = adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue
    adjusted = clamped = images.clamp(0, 1)
    for adjustment, parameter in steps:
        adjusted = functions[adjustment](adjusted, parameter)
    return adjusted + (images - clamped)
