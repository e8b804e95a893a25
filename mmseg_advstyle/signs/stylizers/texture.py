"""Style transfer without pretrained weights: an affine color map and copied defects."""

from typing import Any, override

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from ..vpe.affine import sample_affine_matrices
from ..vpe.network import warp
from .base import Stylizer
from .defect_masks import learn_defect_masks, sample_smooth_noise
from .surface import (
    RandomSource,
    build_ellipse_mask,
    compute_masked_mean,
    erode_mask,
    normalize_exposure,
)

_CENTER_RADIUS = 0.75
"""The radius within which an image of an unknown sign is taken to be free of background."""


def _compute_descriptors(normalized_images: Tensor, masks: Tensor) -> Tensor:
    """Return unit vectors whose dot product is the similarity of two signs."""
    return F.normalize(
        F.adaptive_avg_pool2d(
            (normalized_images - compute_masked_mean(normalized_images, masks)) * masks, 20
        ).flatten(1)
    )


def fit_color_maps(sources: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the 4x3 affine color map from each source image to its target.

    It is a ridge regression towards the map that fits all pairs. Colors that are absent from
    one pair are therefore mapped as in the other pairs.
    """
    x, y, w = (F.avg_pool2d(t, 4).flatten(2).transpose(1, 2) for t in (sources, targets, weights))
    x = F.pad(x, (0, 1), value=1.0)
    weighted = (x * w / w.sum(1, True).clamp_min(1e-6)).transpose(1, 2)
    xx, xy, eye = weighted @ x, weighted @ y, torch.eye(4, device=x.device)
    shared_map = torch.linalg.solve(xx.mean(0) + 1e-4 * eye, xy.mean(0) + 1e-4 * eye[:, :3])
    return torch.linalg.solve(xx + 0.02 * eye, xy + 0.02 * shared_map)


@MODELS.register_module()
class TextureStylizer(Stylizer):
    """Applies a style image's color map and defects to a sign, without the style's own symbol.

    A style is split into a mask of its defects, and a color map from the most similar clean signs
    to its remainder. A sign gets that map, then the defects in a random pose.

    Args:
        mask_train_iters: Training iterations of the network that segments the defects.
        candidate_count: The number of styles that an image chooses from. 1 is a random one.
        defect_layer_count: The number of styles whose defects each image gets.
        symbol_cover: The largest fraction of the symbol that the defects may occlude.
    """

    def __init__(
        self,
        mask_train_iters: int = 1000,
        candidate_count: int = 8,
        defect_layer_count: int = 3,
        symbol_cover: float = 0.4,
        **thresholds: Any,
    ) -> None:
        super().__init__(**thresholds)
        self.mask_train_iters, self.candidate_count = mask_train_iters, candidate_count
        self.defect_layer_count, self.symbol_cover = defect_layer_count, symbol_cover

    @override
    def fit(self, styles: Tensor, clean: Tensor, masks: Tensor, seed: int) -> None:
        super().fit(styles, clean, masks, seed)
        rng = RandomSource(seed, self.styles.device)
        indices = torch.randperm(len(clean), generator=rng.generator)[:4096]
        clean, masks = clean[indices].to(rng.device), masks[indices].to(rng.device)
        self.center_mask = build_ellipse_mask(self.styles[:1], _CENTER_RADIUS)
        self.normalized_images, normalized_clean = (
            normalize_exposure(x, self.center_mask)[0].clamp_max(1.2) for x in (self.styles, clean)
        )
        defect_masks = learn_defect_masks(
            self.normalized_images, normalized_clean, masks, self.mask_train_iters, rng
        )
        self.defect_masks = (defect_masks * 2.5 - 0.5).clamp(0, 1) * build_ellipse_mask(
            self.center_mask, _CENTER_RADIUS + 0.15
        )
        # The most similar clean images mostly show the same class, at the same position.
        intact_masks = self.center_mask * (1 - defect_masks)
        self.descriptors = _compute_descriptors(self.normalized_images, intact_masks)
        nearest_indices = (
            (self.descriptors @ _compute_descriptors(normalized_clean, self.center_mask).T)
            .topk(min(6, len(normalized_clean)))
            .indices
        )
        self.color_maps = fit_color_maps(
            normalized_clean[nearest_indices].mean(1),
            self.normalized_images,
            intact_masks * masks[nearest_indices].mean(1),
        )

    def select_styles(self, normalized_images: Tensor, rng: RandomSource) -> Tensor:
        """Return the most similar of a few random styles, so that blue signs seldom become red."""
        candidates = rng.indices(
            len(self.styles), len(normalized_images) * self.candidate_count
        ).view(len(normalized_images), -1)
        similarity = (
            _compute_descriptors(
                normalized_images, build_ellipse_mask(normalized_images, _CENTER_RADIUS)
            )
            @ self.descriptors.T
        )
        return candidates.gather(1, similarity.gather(1, candidates).argmax(1, keepdim=True))[:, 0]

    def sample_defects(
        self, styles: Tensor, size: torch.Size, rng: RandomSource
    ) -> tuple[Tensor, Tensor]:
        """Return the colors and the defect mask of each style, in a random pose."""
        theta = sample_affine_matrices(
            len(styles), rotation=180, flip=0.5, scale=0.2, shift=0.12, generator=rng.generator
        )
        layer = warp(
            torch.cat([self.normalized_images[styles], self.defect_masks[styles]], 1),
            theta.to(rng.device),
        )
        if layer.shape[2:] != size:
            layer = F.interpolate(layer, size, mode="bilinear")
        return layer[:, :3], layer[:, 3:]

    @override
    def apply_style(
        self, normalized_images: Tensor, masks: Tensor, styles: Tensor, rng: RandomSource
    ) -> Tensor:
        image_count, color_maps = len(normalized_images), self.color_maps[styles]
        recolored = (
            torch.einsum("nchw,ncd->ndhw", normalized_images, color_maps[:, :3])
            + color_maps[:, 3, :, None, None]
        )
        recolored = normalized_images.lerp(recolored, rng.uniform(0.5, 1.3, image_count))
        colors, opacity = torch.zeros_like(normalized_images), torch.zeros_like(masks)
        for layer in range(self.defect_layer_count):
            style_indices = rng.indices(len(self.styles), image_count) if layer else styles
            color, defect_mask = self.sample_defects(
                style_indices, normalized_images.shape[2:], rng
            )
            colors, opacity = colors.lerp(color, defect_mask), opacity + (1 - opacity) * defect_mask
        colors = colors / opacity.clamp_min(1e-4)
        opacity = opacity * rng.uniform(0.4, 1.3, image_count).clamp_max(
            1
        )  # some defects are translucent
        # Excess occlusion is removed as holes, so that the rest keeps its opacity.
        max_ratio = rng.uniform(0.5, 1, image_count) * self.symbol_cover
        retained_ratio = max_ratio / compute_masked_mean(opacity, erode_mask(masks)).clamp_min(1e-6)
        opacity = opacity * (
            (retained_ratio - sample_smooth_noise(rng, normalized_images)) * 8 + 0.5
        ).clamp(0, 1)
        return recolored.lerp(colors, opacity).clamp_min(0)
