"""Neural style transfer in one pass of a network that is trained on the buffered styles."""

from typing import Any, override

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...core.device import autocast
from .perceptual import PerceptualFeatures, PerceptualLoss
from .surface import (
    RandomSource,
    compute_masked_mean,
    compute_masked_std,
    init_conv_weights,
    normalize_exposure,
    train_with_adam,
)
from .texture import TextureStylizer

VGG16 = "hf://timm/vgg16.tv_in1k"
_EMBEDDING_DIM = 32


class StyleNetwork(nn.Module):
    """Adds a residual to an image. A style embedding scales and shifts the features."""

    def __init__(self, styles: int, width: int, rng: RandomSource) -> None:
        super().__init__()
        self.first = nn.Conv2d(3, width, 4, 2, 1)
        self.body = nn.ModuleList(nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.last = nn.Conv2d(width, 12, 3, padding=1)
        self.modulator = nn.Sequential(
            nn.Conv2d(styles + 6, 128, 1), nn.ReLU(), nn.Conv2d(128, 4 * width + 6, 1)
        )
        init_conv_weights(self, rng)
        for layer in (self.last, self.modulator[2]):
            nn.init.zeros_(layer.weight)  # type: ignore[arg-type]

    @override
    def forward(self, normalized_images: Tensor, style_embeddings: Tensor, masks: Tensor) -> Tensor:
        height, width = normalized_images.shape[2:]
        statistics = torch.cat(
            [
                compute_masked_mean(normalized_images, masks),
                compute_masked_std(normalized_images, masks),
            ],
            1,
        )
        modulation = self.modulator(torch.cat([style_embeddings, statistics * 4 - 1], 1))
        gain, shift = modulation[:, :6].chunk(2, 1)
        film_parameters = modulation[:, 6:].chunk(4, 1)
        padded = F.pad(normalized_images * 4 - 2, (0, width % 2, 0, height % 2))
        with autocast("auto", normalized_images.device):
            hidden = self.first(padded.contiguous(memory_format=torch.channels_last)).relu()
            for layer, scale, bias in zip(self.body, film_parameters[:2], film_parameters[2:]):
                scale, bias = scale.to(hidden.dtype), bias.to(hidden.dtype)
                hidden = hidden + torch.addcmul(bias, layer(hidden), 1 + scale).relu()
            residual = F.pixel_shuffle(self.last(hidden), 2)[..., :height, :width].float()
        return (
            normalized_images
            + 0.1 * residual
            + 0.3 * (gain * (normalized_images - statistics[:, :3]) + shift)
        )


@MODELS.register_module()
class NeuralStylizer(TextureStylizer):
    """Minimizes the loss of Gatys et al., in one pass for each image.

    It starts from :class:`TextureStylizer`'s result, which a network then corrects. That network
    is trained for ``steps`` batches, so VGG's cost is independent of the output image count.

    Args:
        weights: See :class:`PerceptualLoss`.
        content_weight: The weight of the content loss. The style loss has weight 1.
    """

    def __init__(
        self,
        weights: str | None = VGG16,
        steps: int = 300,
        batch_size: int = 8,
        width: int = 32,
        content_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.loss = PerceptualLoss(weights)
        self.steps, self.batch_size, self.width = steps, batch_size, width
        self.content_weight = content_weight

    @override
    def fit(self, styles: Tensor, clean: Tensor, masks: Tensor, seed: int) -> None:
        super().fit(styles, clean, masks, seed)
        rng = RandomSource(seed + 1, self.styles.device)
        with torch.no_grad():
            batch_grams = [
                self.loss.extract_features(batch, self.center_mask).grams
                for batch in self.normalized_images.split(64)
            ]
            self.grams = [torch.cat(layer) for layer in zip(*batch_grams)]
            # A style's embedding: the principal components of its feature magnitudes.
            magnitudes = torch.cat([gram.diagonal(dim1=1, dim2=2) for gram in self.grams], 1).sqrt()
            components = torch.linalg.svd(magnitudes - magnitudes.mean(0), full_matrices=False).U[
                :, :_EMBEDDING_DIM
            ]
            self.style_embeddings = (components * len(magnitudes) ** 0.5 / 2)[..., None, None]
        self.network = StyleNetwork(self.style_embeddings.shape[1], self.width, rng)

        def compute_loss() -> Tensor:
            indices = rng.indices(len(clean), self.batch_size).cpu()
            mask = masks[indices].to(rng.device)
            normalized_images = normalize_exposure(clean[indices].to(rng.device), mask)[0]
            style_indices = self.select_styles(normalized_images, rng)
            initial_images = TextureStylizer.apply_style(
                self, normalized_images, mask, style_indices, rng
            )
            targets = self.compute_targets(
                normalized_images.lerp(initial_images, mask), mask, style_indices
            )
            stylized = normalized_images.lerp(
                self.network(initial_images, self.style_embeddings[style_indices], mask), mask
            )
            return self.objective(stylized, mask, targets).mean()

        train_with_adam(self.network, compute_loss, self.steps, 4e-3)

    @torch.no_grad()
    def compute_targets(
        self, normalized_images: Tensor, masks: Tensor, styles: Tensor
    ) -> PerceptualFeatures:
        """Return the images' content features, and the Gram matrices of the indexed ``styles``."""
        return PerceptualFeatures(
            self.loss.extract_features(normalized_images, masks).content,
            [gram[styles] for gram in self.grams],
        )

    def objective(self, images: Tensor, masks: Tensor, targets: PerceptualFeatures) -> Tensor:
        """Return each image's weighted sum of the style and the content loss."""
        style, content = self.loss(images, masks, targets)
        return style + self.content_weight * content

    @override
    def apply_style(
        self, normalized_images: Tensor, masks: Tensor, styles: Tensor, rng: RandomSource
    ) -> Tensor:
        return self.network(
            super().apply_style(normalized_images, masks, styles, rng),
            self.style_embeddings[styles],
            masks,
        )
