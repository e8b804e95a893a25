"""Masked image operations for signs. Images are floats, and masks run from 0 to 1."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..datasets.images import DEFAULT_BOX


def build_coordinate_grid(reference: Tensor) -> tuple[Tensor, Tensor]:
    """Return x and y of each pixel's center, from -1 to 1."""
    y, x = (
        (torch.arange(n, device=reference.device) * 2 + 1) / n - 1 for n in reference.shape[-2:]
    )
    return x[None, :], y[:, None]


def build_ellipse_mask(
    reference: Tensor, radius: float = DEFAULT_BOX[2] - DEFAULT_BOX[0]
) -> Tensor:
    """Return a feathered central mask for each image, for signs of unknown class."""
    opacity = (radius - torch.hypot(*build_coordinate_grid(reference))) * min(
        reference.shape[-2:]
    ) / 4 + 0.5
    return opacity.clamp(0, 1).expand(len(reference), 1, -1, -1)


def apply_binomial_blur(values: Tensor) -> Tensor:
    """Apply a 3x3 binomial filter."""
    padded = F.pad(values, (1, 1, 1, 1), "replicate")
    rows = padded[..., :-2, :] + 2 * padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16


def erode_mask(masks: Tensor) -> Tensor:
    """Erode ``masks`` by an eighth of the image, which leaves the symbol."""
    for axis in (2, 3):
        radius = masks.shape[axis] // 8
        padded = F.pad(masks, (0, 0, radius, radius) if axis == 2 else (radius, radius))
        masks = padded.unfold(axis, 2 * radius + 1, 1).mean(-1)
    return (masks * 5 - 4).clamp(0, 1)


def compute_masked_mean(values: Tensor, masks: Tensor) -> Tensor:
    """Return each channel's mean under ``masks``, (B, C, 1, 1)."""
    return (values * masks).sum((2, 3), True) / masks.sum((2, 3), True).clamp_min(1e-6)


def compute_masked_std(values: Tensor, masks: Tensor) -> Tensor:
    """Return each channel's standard deviation under ``masks``, (B, C, 1, 1)."""
    return (
        compute_masked_mean((values - compute_masked_mean(values, masks)).square(), masks) + 1e-6
    ).sqrt()


def compute_luminance(images: Tensor) -> Tensor:
    """Return the luma of RGB images, (B, 1, H, W)."""
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def normalize_exposure(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Divide each ``uint8`` image by the mean of its brightest 5% of masked pixels.

    Many images are nearly black, so colors are compared and applied without the exposure.

    Returns:
        The float images, and the divisors (B, 1, 1, 1).
    """
    values = images.float()
    peaks = (values.amax(1, True) * masks).flatten(1)
    exposure = peaks.topk(max(peaks.shape[1] // 20, 1), sorted=False).values.mean(1).clamp_min(8)
    return values / exposure.view(-1, 1, 1, 1), exposure.view(-1, 1, 1, 1)


def restore_exposure(images: Tensor, exposures: Tensor) -> Tensor:
    """Multiply by ``exposures``, and convert to ``uint8``."""
    return (images * exposures).round().clamp(0, 255).byte()


class RandomSource:
    """Seeded random numbers that are the same on every device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator, self.device = torch.Generator().manual_seed(seed), device

    def uniform(self, low: float, high: float, count: int, *shape: int) -> Tensor:
        """Draw values of shape ``(count, *shape)``, padded to four axes."""
        values = torch.rand(count, *shape, *[1] * (3 - len(shape)), generator=self.generator)
        return (low + (high - low) * values).to(self.device)

    def indices(self, upper_bound: int, count: int) -> Tensor:
        """Draw ``count`` integers below ``upper_bound``."""
        return torch.randint(upper_bound, (count,), generator=self.generator).to(self.device)


def init_conv_weights(network: nn.Module, rng: RandomSource) -> nn.Module:
    """Draw the convolutions' weights from ``rng``, and move ``network`` to its device."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            bound = (6 / layer.weight[0].numel()) ** 0.5
            layer.weight.data = rng.uniform(-bound, bound, *layer.weight.shape)
            nn.init.zeros_(layer.bias)
    return network.to(rng.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def train_with_adam(
    network: nn.Module, compute_loss: Callable[[], Tensor], steps: int, learning_rate: float
) -> None:
    """Train a small auxiliary network with Adam and a cosine schedule."""
    optimizer = torch.optim.Adam(network.parameters(), learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    with torch.enable_grad():
        for _ in range(steps):
            compute_loss().backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
