"""The VPE as a classifier by nearest prototype, and its losses."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...core.device import autocast
from ...errors import InputError
from ..datasets import Letterbox, Prototypes
from .affine import sample_affine_matrices
from .network import build_decoder, build_encoder, warp

DISTILLATION_TEMPERATURE = 2.0
"""The temperature of the consistency loss."""


def compute_squared_distances(embeddings: Tensor, centers: Tensor) -> Tensor:
    """Return the squared distance of each embedding from each center, (B, classes)."""
    return (embeddings[:, None] - centers).square().sum(2)


def compute_vpe_losses(
    logits: Tensor, targets: Tensor, mean: Tensor, log_var: Tensor
) -> dict[str, Tensor]:
    """Return the reconstruction and KL losses, summed in an image and averaged over the batch."""
    reconstruction_loss = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    divergence = 0.5 * (mean.square() + log_var.exp() - 1 - log_var).sum()
    return dict(loss_prototype=reconstruction_loss / len(mean), loss_kl=divergence / len(mean))


def compute_consistency_loss(logits: Tensor, teacher_logits: Tensor) -> Tensor:
    """Return each image's KL(teacher || student) of the softened class probabilities."""
    log_student, log_teacher = (
        (x / DISTILLATION_TEMPERATURE).log_softmax(1) for x in (logits, teacher_logits)
    )
    return (log_teacher.exp() * (log_teacher - log_student)).sum(1) * DISTILLATION_TEMPERATURE**2


@MODELS.register_module()
class VPE(BaseModel):
    """A variational autoencoder that decodes an image of a sign into its class's prototype.

    The defaults are the published network and training. Give it its classes as ``prototypes``.

    Args:
        size, trim: See :class:`Letterbox`.
        transformers: The widths of the transformer on the image and of the one on the features.
            ``None`` omits that transformer.
        extra_convs: 3x3 convolutions added to each stage of the encoder.
        decoder_channels: By default the encoder's, reversed.
        normalize_range: Scale each image's values to span 0 to 1.
        paired: Arguments of :func:`sample_affine_matrices` for a view of both image and target.
        jitter: The same for the image alone.
        prototype_rate: The probability of replacing a training image by its prototype.
        class_weight: The weight of a cross-entropy on ``-distance² / class_scale``, on
            upright views.
    """

    prototypes: Prototypes

    def __init__(
        self,
        *,
        size: int = 64,
        trim: float = 0.0,
        latent_dim: int = 300,
        channels: Sequence[int] = (100, 150, 250),
        kernels: Sequence[int] = (7, 4, 4),
        transformers: Sequence[Sequence[int] | None] = ((200, 300, 200), (150, 150, 150)),
        extra_convs: Sequence[int] = (0, 0, 0),
        decoder_channels: Sequence[int] | None = None,
        decoder_padding: str = "replicate",
        normalize_range: bool = True,
        paired: Mapping[str, float] | None = dict(rotation=180, flip=0.5),
        jitter: Mapping[str, float] | None = None,
        prototype_rate: float = 0.005,
        class_weight: float = 0.0,
        class_scale: float = 8.0,
        precision: str = "auto",
    ) -> None:
        super().__init__()
        self.letterbox = Letterbox(size, trim)
        if transformers[1] and size < 32:
            raise InputError("The transformer on the features needs a size of at least 32.")
        self.encoder = build_encoder(size, channels, kernels, transformers, extra_convs)
        self.heads = nn.Linear(channels[-1] * (size // 8) ** 2, 2 * latent_dim)
        self.decoder = build_decoder(
            size, decoder_channels or channels[::-1], latent_dim, decoder_padding
        )
        self.normalize_range, self.paired, self.jitter = normalize_range, paired, jitter
        self.prototype_rate, self.precision = prototype_rate, precision
        self.class_weight, self.class_scale = class_weight, class_scale
        self.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.heads.weight.device

    def prepare(self, images: Tensor) -> Tensor:
        """Convert ``uint8`` images to floats from 0 to 1 on the model's device."""
        values = images.to(self.device).float()
        if not self.normalize_range:
            return values / 255
        minima, maxima = values.amin((1, 2, 3), True), values.amax((1, 2, 3), True)
        return (values - minima) / (maxima - minima).clamp_min(1)

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log variance of each image's embedding."""
        with autocast(self.precision, self.device):
            features = self.encoder(images.contiguous(memory_format=torch.channels_last))
            mean, log_var = self.heads(features).float().chunk(2, 1)
        return mean, log_var

    def decode(self, embeddings: Tensor) -> Tensor:
        """Return the logits of the prototype that is decoded from each embedding."""
        with autocast(self.precision, self.device):
            return self.decoder(embeddings).float()

    @torch.no_grad()
    def embed(self, images: Tensor) -> Tensor:
        """Return the mean embeddings of ``uint8`` images. The model is left in eval mode."""
        if self.training:
            self.eval()
        return torch.cat(
            [self.encode(self.prepare(batch_images))[0] for batch_images in images.split(128)]
        )

    def forward(self, inputs: Tensor, mode: str = "tensor", **batch: Any) -> Any:
        """Return :meth:`loss`, the nearest prototypes (``predict``) or embeddings (``tensor``)."""
        if mode == "loss":
            return self.loss(inputs, **batch)
        embeddings = self.embed(inputs)
        if mode == "tensor":
            return embeddings
        return compute_squared_distances(embeddings, self.embed(self.prototypes.images)).argmin(1)

    def loss(
        self, inputs: Tensor, labels: Tensor, clean: int = 0, teacher: Any = None
    ) -> dict[str, Tensor]:
        """Compute Eq. 7 on one batch.

        Args:
            inputs: ``uint8`` images.
            labels: Their class indices.
            clean: The number of leading images on which ``teacher`` is evaluated.
            teacher: Maps float images to the earlier model's logits, and has a ``weight``.
        """
        batch_size, prototypes = len(inputs), self.prepare(self.prototypes.images)
        targets = prototypes[labels]
        is_prototype = torch.rand(batch_size, 1, 1, 1, device=self.device) < self.prototype_rate
        upright = torch.where(is_prototype, targets, self.prepare(inputs))
        if self.jitter:
            theta = sample_affine_matrices(
                batch_size, generator=None, device=self.device, **self.jitter
            )
            upright = warp(upright, theta, "border")
        views = [upright]
        if self.paired:
            theta = sample_affine_matrices(
                batch_size, generator=None, device=self.device, **self.paired
            )
            views, targets = [warp(upright, theta)], warp(targets, theta).clamp(0, 1)
        # A mirrored arrow is another class, so only upright views are classified.
        needs_logits = bool(self.class_weight or (teacher and clean))
        if needs_logits:
            views += [upright, prototypes] if self.paired else [prototypes]
        means, log_vars = self.encode(torch.cat(views))
        mean, log_var = means[:batch_size], log_vars[:batch_size]
        embeddings = mean + (log_var / 2).exp() * torch.randn_like(mean)
        losses = compute_vpe_losses(self.decode(embeddings), targets, mean, log_var)
        if needs_logits:
            image_embeddings, centers = means[-batch_size - len(prototypes) :].split(
                [batch_size, len(prototypes)]
            )
            logits = -compute_squared_distances(image_embeddings, centers) / self.class_scale
            if self.class_weight:
                losses["loss_class"] = self.class_weight * F.cross_entropy(logits, labels)
            if teacher and clean:
                divergence = compute_consistency_loss(logits[:clean], teacher(upright[:clean]))
                losses["loss_consistency"] = teacher.weight * divergence.mean()
        return losses
