"""Style statistics: the mean and the standard deviation of each channel of an image."""

import torch
from torch import Tensor

EPSILON = 1e-5


def compute_style_statistics(images: Tensor, epsilon: float = EPSILON) -> tuple[Tensor, Tensor]:
    """Return ``mu`` and ``sigma = sqrt(unbiased variance + epsilon)``, each (B, C, 1, 1).

    They are computed in float32, or in float64 for float64 images.
    """
    images = images.to(torch.promote_types(images.dtype, torch.float32))
    # Two plain reductions over planes are several times faster on a CPU than `var_mean`.
    planes = images.contiguous()
    mu = planes.mean((2, 3), keepdim=True)
    pixel_count = images.shape[2] * images.shape[3]
    variance = (planes - mu).square().sum((2, 3), keepdim=True) / max(pixel_count - 1, 1)
    return mu, (variance + epsilon).sqrt()


def compute_style_gradient(gradient: Tensor, content: Tensor) -> tuple[Tensor, Tensor]:
    """Compute ``dL/dmu`` and ``dL/dsigma`` from ``dL/dx``, where ``x = content * sigma + mu``."""
    return gradient.sum((2, 3), keepdim=True), (gradient * content).sum((2, 3), keepdim=True)


def normalize_style_step(step: Tensor) -> Tensor:
    """Scale each image's ``step`` of mu and sigma, (2, B, C, 1, 1), to a root mean square of 1."""
    # Divide by the maximum first, since the squares of a very small gradient underflow.
    epsilon = torch.finfo(step.dtype).tiny
    step = step / step.abs().amax((0, 2), keepdim=True).clamp(min=epsilon)
    return step / step.square().mean((0, 2), keepdim=True).sqrt().clamp(min=epsilon)


def compute_style_distance(images: Tensor, others: Tensor) -> Tensor:
    """Compute the root mean square difference between the styles of corresponding images, (B,)."""
    style, other_style = (
        torch.cat(compute_style_statistics(batch), 1) for batch in (images, others)
    )
    return (style - other_style).square().mean((1, 2, 3)).sqrt()
