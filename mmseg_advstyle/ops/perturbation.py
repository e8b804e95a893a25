"""The color jitter and blur of DACS, sampled on the device."""

import torch
from torch import Tensor

from .color import BRIGHTNESS, CONTRAST, HUE, SATURATION, apply_adjustments
from .filters import apply_separable_filter

_JITTER_PROBABILITY, _BLUR_PROBABILITY = 0.8, 0.5
_MIN_SIGMA, _BLUR_RADIUS = 0.15, 4


def perturb_colors(pixels: Tensor, strength: float) -> Tensor:
    """Jitter and blur each of ``pixels``, (B, C, H, W) in [0, 1]. Three channels are RGB.

    Brightness, contrast, saturation and hue change by up to ``strength``, in this order. The
    blur's sigma is from 0.15 to 1.15.
    """
    uniform = torch.rand(7, len(pixels), 1, 1, 1, device=pixels.device)
    changes = (2 * uniform[:4] - 1) * strength * (uniform[4] < _JITTER_PROBABILITY)
    factors = zip((BRIGHTNESS, CONTRAST, SATURATION), 1 + changes[:3])
    pixels = apply_adjustments(pixels, [*factors, (HUE, changes[3])])
    # At the minimum sigma, the kernel is the identity.
    sigma = (_MIN_SIGMA + uniform[5] * (uniform[6] < _BLUR_PROBABILITY)).view(-1, 1)
    offsets = torch.arange(-_BLUR_RADIUS, _BLUR_RADIUS + 1, device=pixels.device)
    return apply_separable_filter(pixels, (-0.5 * (offsets / sigma) ** 2).softmax(1))
