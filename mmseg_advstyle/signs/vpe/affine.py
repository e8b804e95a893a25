"""Random affine transforms for whole batches, as the matrices that ``warp`` takes."""

import math

import torch
from torch import Tensor


def sample_affine_matrices(
    count: int,
    *,
    rotation: float = 0.0,
    flip: float = 0.0,
    scale: float = 0.0,
    stretch: float = 0.0,
    shift: float = 0.0,
    generator: torch.Generator | None = None,
    device: torch.device | None = None,
) -> Tensor:
    """Draw ``count`` 2x3 matrices, each setting uniform within plus or minus its value.

    Args:
        count: The number of matrices.
        rotation: The maximum angle in degrees.
        flip: The probability of a horizontal flip.
        scale: The logarithm of the maximum scale factor.
        stretch: The logarithm of the maximum aspect ratio.
        shift: The maximum translation, as a fraction of the side length.
        generator: The source of random numbers.
        device: The device on which the matrices are sampled.
    """
    uniform = torch.rand(6, count, generator=generator, device=device)
    rotation_sample, flip_sample, scale_sample, stretch_sample, x_shift, y_shift = uniform * 2 - 1
    angle = rotation_sample * math.radians(rotation)
    x_scale = (scale_sample * scale + stretch_sample * stretch / 2).exp() * torch.where(
        flip_sample < 2 * flip - 1, -1, 1
    )
    y_scale = (scale_sample * scale - stretch_sample * stretch / 2).exp()
    cos, sin = angle.cos(), angle.sin()
    elements = [
        cos * x_scale,
        -sin * y_scale,
        2 * shift * x_shift,
        sin * x_scale,
        cos * y_scale,
        2 * shift * y_shift,
    ]
    return torch.stack(elements, 1).view(count, 2, 3)
