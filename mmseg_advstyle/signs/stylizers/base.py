"""The stylizers' base class: masking, exposure normalization and rejection of illegible results."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...errors import InputError
from .surface import (
    RandomSource,
    apply_binomial_blur,
    compute_luminance,
    compute_masked_mean,
    compute_masked_std,
    erode_mask,
    normalize_exposure,
    restore_exposure,
)


class StylizationResult(NamedTuple):
    """Stylized images, whether each was accepted, and the style that it was given."""

    images: Tensor
    """An image that was rejected twice is returned unchanged."""
    kept: Tensor
    styles: Tensor
    """The index of the style that each image was given."""


def compute_content_similarity(
    originals: Tensor, stylized: Tensor, masks: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the luminance correlation and the retained fraction of edges inside each sign."""
    symbol_masks = erode_mask(masks)
    original_luminance, stylized_luminance = (
        apply_binomial_blur(compute_luminance(images)) for images in (originals, stylized)
    )
    covariance = compute_masked_mean(
        (original_luminance - compute_masked_mean(original_luminance, symbol_masks))
        * stylized_luminance,
        symbol_masks,
    )
    correlation = covariance / (
        compute_masked_std(original_luminance, symbol_masks)
        * compute_masked_std(stylized_luminance, symbol_masks)
    )
    # Projected on the original edges, so that added edges cannot compensate for removed ones.
    original_edges, stylized_edges = (
        torch.cat(torch.gradient(values, dim=(2, 3)), 1)
        for values in (original_luminance, stylized_luminance)
    )
    projection = compute_masked_mean(original_edges * stylized_edges, symbol_masks).sum(1)
    edge_energy = compute_masked_mean(original_edges**2, symbol_masks).sum(1)
    edge_ratio = projection / edge_energy.clamp_min(1e-9)
    return correlation.flatten(), edge_ratio.flatten()


class Stylizer(nn.Module, ABC):
    """Gives sign images the style of other, unlabeled ones (Eq. 4).

    Args:
        min_correlation: The minimum luminance correlation. Below it, retry at half strength.
        min_edges: The minimum retained fraction of edges, with the same retry.
        min_change: The minimum mean change on the sign, relative to its brightest pixels.
    """

    def __init__(
        self, min_correlation: float = 0.5, min_edges: float = 0.2, min_change: float = 0.01
    ) -> None:
        super().__init__()
        self.thresholds = min_correlation, min_edges, min_change
        self.styles: Tensor
        self.register_buffer("styles", torch.empty(0), persistent=False)

    def fit(self, styles: Tensor, clean: Tensor, masks: Tensor, seed: int) -> None:
        """Learn from ``uint8`` images of the new style, and from clean signs with their masks."""
        if not len(styles) or not len(clean):
            raise InputError("Style transfer needs at least one style and one clean image.")
        self.styles = styles.to(self.styles.device)

    def select_styles(self, normalized_images: Tensor, rng: RandomSource) -> Tensor:
        """Return a style index for each image."""
        return rng.indices(len(self.styles), len(normalized_images))

    @abstractmethod
    def apply_style(
        self, normalized_images: Tensor, masks: Tensor, styles: Tensor, rng: RandomSource
    ) -> Tensor:
        """Stylize exposure-normalized images, each with the style at its index in ``styles``."""

    def is_acceptable(self, originals: Tensor, stylized: Tensor, masks: Tensor) -> Tensor:
        """Return for each image whether it changed enough, and its symbol remains legible."""
        change = compute_masked_mean((stylized - originals).abs(), masks).mean(1).flatten()
        measures = (*compute_content_similarity(originals, stylized, masks), change)
        return torch.stack(
            [value >= threshold for value, threshold in zip(measures, self.thresholds)]
        ).all(0)

    @torch.no_grad()
    def forward(self, images: Tensor, masks: Tensor, seed: int) -> StylizationResult:
        """Stylize any number of ``uint8`` images. The result is on the CPU."""
        if not len(self.styles):
            raise InputError("This stylizer has no styles yet. Call its fit() first.")
        rng, results = RandomSource(seed, self.styles.device), []
        for batch, mask in zip(images.split(128), masks.split(128)):
            mask = mask.to(rng.device)
            normalized_images, exposures = normalize_exposure(batch.to(rng.device), mask)
            styles = self.select_styles(normalized_images, rng)
            full_strength = normalized_images.lerp(
                self.apply_style(normalized_images, mask, styles, rng), mask
            )
            strength = self.is_acceptable(normalized_images, full_strength, mask).float()
            retry_indices = (strength == 0).nonzero()[:, 0]
            if len(retry_indices):
                half_strength = normalized_images[retry_indices].lerp(
                    full_strength[retry_indices], 0.5
                )
                strength[retry_indices] = 0.5 * self.is_acceptable(
                    normalized_images[retry_indices], half_strength, mask[retry_indices]
                )
            result = restore_exposure(
                normalized_images.lerp(full_strength, strength.view(-1, 1, 1, 1)), exposures
            )
            results.append((result.cpu(), strength.cpu() > 0, styles.cpu()))
        return StylizationResult(*map(torch.cat, zip(*results)))
