"""M-ADA: meta-learning on adversarial domains (Qiao, Zhao and Peng, CVPR 2020)."""

import math
from collections.abc import Callable
from typing import Any, override

import torch
import torch.nn.functional as F
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from ...core.progress import show_progress
from ...core.structures import TrainingBatch
from .adversarial_pool import ExtraObjective, Pool, PoolClassifier, concatenate_pools

_LATENT_DIM = 20


def _build_mlp(in_features: int, hidden_features: int, out_features: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_features, hidden_features), nn.ReLU(), nn.Linear(hidden_features, out_features)
    )


class AutoEncoder(nn.Module):
    """The Wasserstein auto-encoder and its critic, on flattened images in [0, 1]."""

    def __init__(self, in_features: int) -> None:
        super().__init__()
        self.encoder = _build_mlp(in_features, 400, _LATENT_DIM)
        self.decoder = _build_mlp(_LATENT_DIM, 400, in_features)
        self.critic = _build_mlp(_LATENT_DIM, 128, 1)

    def forward(self, pixels: Tensor) -> Tensor:
        """Reconstruct ``pixels``, (B, in_features)."""
        return self.decoder(self.encoder(pixels)).sigmoid()

    def compute_losses(self, pixels: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """Return the auto-encoder's loss and the critic's, given samples ``prior`` of N(0, I)."""
        latents = self.encoder(pixels)
        log_density = -0.5 * (prior.square().sum(1) + _LATENT_DIM * math.log(2 * math.pi))
        real, fake = self.critic(torch.stack([prior, latents]))[..., 0] + log_density
        reconstruction_loss = F.binary_cross_entropy_with_logits(
            self.decoder(latents), pixels, reduction="sum"
        )
        # softplus(-x) is the binary cross-entropy for the label 1, and softplus(x) for 0.
        return (
            reconstruction_loss + 100 * F.softplus(-fake).mean(),
            100 * (F.softplus(-real) + F.softplus(fake)).mean(),
        )

    def train_on_pixels(self, pixels: Tensor, epochs: int, batch_size: int) -> None:
        """Train with Adam on ``pixels``, (N, in_features), then freeze the parameters."""
        parameters = [*self.encoder.parameters(), *self.decoder.parameters()]
        critic_parameters = list(self.critic.parameters())
        optimizer = torch.optim.Adam(self.parameters(), 1e-3, fused=True)
        for _ in show_progress(range(epochs), "auto-encoder"):
            for rows in torch.randperm(len(pixels), device=pixels.device).split(batch_size):
                prior = torch.randn(len(rows), _LATENT_DIM, device=pixels.device)
                loss, critic_loss = self.compute_losses(pixels[rows], prior)
                optimizer.zero_grad()
                critic_loss.backward(inputs=critic_parameters, retain_graph=True)
                loss.backward(inputs=parameters)
                optimizer.step()
        self.requires_grad_(False)


@MODELS.register_module()
class MADA(PoolClassifier):
    """Generates images outside an auto-encoder's domain, and meta-learns from the source to them.

    It trains in fp32 by default, since the inner step is below the resolution of bf16.

    Args:
        beta: The weight of the distance between the two reconstructions.
        inner_lr: The learning rate of the inner step.
        encoder_epochs: Each round trains a new auto-encoder for this many epochs, on the images of
            the previous round.
        **kwargs: See :class:`PoolClassifier`.
    """

    reconstruct_images: Callable[[Tensor], Tensor]

    def __init__(
        self,
        *,
        beta: float = 2000.0,
        inner_lr: float = 1e-4,
        encoder_epochs: int = 20,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"rounds": 3, "steps": 25, "precision": "fp32", **kwargs})
        self.beta, self.inner_lr, self.encoder_epochs = beta, inner_lr, encoder_epochs
        self.mean_loss_key = None  # the inner step needs the whole graph of the source's loss

    @override
    def compute_round_size(self, source_size: int, earlier_sizes: list[int]) -> int:
        return max(source_size // (len(earlier_sizes) + 1), 1)

    @override
    def generate_round(self, source: Pool, count: int) -> Pool:
        previous_images = self.pool.images[-self.round_sizes[-1] :] if self.pool else source.images
        self.train_auto_encoder(previous_images.float())
        source_count = count // (len(self.round_sizes) + 1)
        pool_samples = self.pool.sample_subset(count - source_count) if self.pool else None
        origins = concatenate_pools(source.sample_subset(source_count), pool_samples)
        return self.generate_adversarial_samples(origins)

    def train_auto_encoder(self, images: Tensor) -> None:
        """Set ``reconstruct_images`` to a new auto-encoder of the normalized ``images``."""
        normalization = self.normalization

        def flatten_pixels(batch: Tensor) -> Tensor:
            return (normalization.denormalize(batch) / 255).flatten(1)

        network = AutoEncoder(images[0].numel()).to(images.device)
        # The ascent does not clamp, but a binary cross-entropy needs valid pixels.
        network.train_on_pixels(flatten_pixels(images).clamp(0, 1), self.encoder_epochs, 32)
        # Not a submodule, so that neither checkpoints nor the optimizer include it.
        self.reconstruct_images = lambda batch: network(flatten_pixels(batch))

    @override
    def build_extra_objective(self, origins: Tensor) -> ExtraObjective:
        reconstruct = self.reconstruct_images
        anchors = reconstruct(origins)
        return lambda images, _: self.beta * (reconstruct(images) - anchors).square().mean(1)

    @override
    def compute_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        with torch.autocast(batch.images.device.type, enabled=False):
            losses = super().compute_losses(batch)
            if self.pool is None:
                return losses
            source_loss = self.parse_losses(losses)[0]
            weights = {name: w for name, w in self.inner.named_parameters() if w.requires_grad}
            gradients = torch.autograd.grad(
                source_loss, list(weights.values()), create_graph=True, allow_unused=True
            )
            updated_weights = {
                name: weight.add(gradient, alpha=-self.inner_lr)
                for (name, weight), gradient in zip(weights.items(), gradients)
                if gradient is not None
            }
            images, labels = self.pool.sample_batch(len(batch.images))
            images = images.contiguous(memory_format=self.layout)
            logits = torch.func.functional_call(
                self.inner, updated_weights, images, dict(mode="tensor")
            )
            pool_loss = F.cross_entropy(logits, labels)
        logged_values = {key: value for key, value in losses.items() if "loss" not in key}
        return dict(logged_values, loss_source=source_loss / 2, loss_made=pool_loss / 2)
