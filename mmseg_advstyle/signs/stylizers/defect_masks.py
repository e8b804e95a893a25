"""Segmentation of defects on signs, learned from clean signs alone."""

from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.device import autocast
from .surface import (
    RandomSource,
    apply_binomial_blur,
    compute_luminance,
    compute_masked_mean,
    init_conv_weights,
    normalize_exposure,
    train_with_adam,
)

_BATCH_SIZE = 24


def sample_smooth_noise(rng: RandomSource, reference: Tensor) -> Tensor:
    """Return blurred white noise for each image, uniformly distributed from 0 to 1."""
    image_count = len(reference)
    noise = rng.uniform(-1, 1, image_count, 1, 28, 28)
    blur_counts = rng.uniform(1, 9, image_count)
    for index in range(9):
        noise = torch.where(blur_counts > index, apply_binomial_blur(noise), noise)
    noise = F.interpolate(noise[..., 2:-2, 2:-2], reference.shape[2:], mode="bilinear")
    return torch.special.ndtr(noise / noise.std((2, 3), keepdim=True))


class DefectSegmenter(nn.Module):
    """A small U-shaped network that gives each pixel's logit of being a defect."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(12, width, 3, padding=1), nn.LeakyReLU(0.1))
        self.coarse = nn.Sequential(
            *(nn.AvgPool2d(2), nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(0.1)),
            *(nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(0.1)),
        )
        self.global_context = nn.Conv2d(width, width, 1)
        self.last = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.LeakyReLU(0.1), nn.Conv2d(width, 4, 1)
        )

    @override
    def forward(self, normalized_images: Tensor) -> Tensor:
        patches = F.pixel_unshuffle(normalized_images * 4 - 2, 2).contiguous(
            memory_format=torch.channels_last
        )
        with autocast("auto", normalized_images.device):
            fine = self.fine(patches)
            coarse = self.coarse(fine)
            context = F.interpolate(
                coarse + self.global_context(coarse.mean((2, 3), True)), fine.shape[2:]
            )
            return F.pixel_shuffle(self.last(fine + context), 2).float()


def _add_synthetic_defects(
    normalized_images: Tensor, masks: Tensor, styles: Tensor, rng: RandomSource
) -> tuple[Tensor, Tensor]:
    """Tint clean signs and add blobs or stripes of random color. Also return their opacity."""
    image_count = len(normalized_images)
    tinted = normalized_images.lerp(
        compute_luminance(normalized_images), rng.uniform(0, 1, image_count) ** 3
    )
    tinted = tinted.lerp(normalized_images.new_tensor(0.9), rng.uniform(0, 0.9, image_count) ** 3)
    tinted = tinted * (1 - rng.uniform(0, 1, image_count) * rng.uniform(0, 0.8, image_count, 3))
    normalized_images = normalized_images.lerp(tinted, masks)
    noise, area_ratio = (
        sample_smooth_noise(rng, normalized_images),
        rng.uniform(-0.05, 0.5, image_count),
    )
    noise = torch.where(rng.uniform(0, 1, image_count) < 0.3, (2 * noise - 1).abs(), noise)
    opacity = ((area_ratio - noise) * 12).clamp(0, 1) * masks
    # Half of the defects take a color from the styles.
    pixels = styles.permute(0, 2, 3, 1).flatten(0, 2)
    style_color = pixels[rng.indices(len(pixels), image_count)][..., None, None]
    color = style_color.where(
        rng.uniform(0, 1, image_count) < 0.5, rng.uniform(0, 1, image_count, 3) ** 1.5
    )
    color = color.lerp(
        compute_luminance(color), rng.uniform(-2, 2, image_count).clamp(0, 1)
    )  # many are gray
    color = color * (
        1 + rng.uniform(0, 1.2, image_count) * (sample_smooth_noise(rng, normalized_images) - 0.5)
    )
    return normalize_exposure(normalized_images.lerp(color, opacity) * 255, masks)[0].clamp_max(
        1.2
    ), opacity


def learn_defect_masks(
    styles: Tensor, clean: Tensor, masks: Tensor, steps: int, rng: RandomSource
) -> Tensor:
    """Return each style pixel's probability of being a defect. Images are exposure-normalized."""
    segmenter = init_conv_weights(DefectSegmenter(), rng)
    margin = styles.shape[2] // 4
    centers = styles[..., margin:-margin, margin:-margin].permute(0, 2, 3, 1).contiguous()

    def compute_loss() -> Tensor:
        rows = rng.indices(len(clean), _BATCH_SIZE)
        degraded, opacity = _add_synthetic_defects(
            clean[rows], masks[rows], centers.permute(0, 3, 1, 2), rng
        )
        pixel_losses = F.binary_cross_entropy_with_logits(
            segmenter(degraded), opacity, reduction="none"
        )
        return compute_masked_mean(pixel_losses, masks[rows] + 0.3).mean()

    train_with_adam(segmenter, compute_loss, steps, 6e-3)
    with torch.no_grad():
        return torch.cat(
            [apply_binomial_blur(segmenter(batch)).sigmoid() for batch in styles.split(256)]
        )
