"""L2D: learning to diversify (Wang, Luo, Qiu, Huang and Baktashmotlagh, ICCV 2021)."""

from typing import Any, override

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from mmpretrain.models import LinearClsHead
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from ...core.device import autocast
from ...core.structures import TrainingBatch
from ...core.validation import check_range
from ...errors import InputError
from ..classifier import DGClassifier, split_cross_entropies

KERNEL_SIZES = (5, 9, 13, 17)
_COLOR_CONVOLUTION = "colour"  # the prefix of its state-dict keys


def compute_contrastive_loss(
    embeddings: Tensor, labels: Tensor, temperature: float = 0.07
) -> Tensor:
    """Return the supervised contrastive loss. Each class must occur at least twice."""
    normalized = F.normalize(embeddings, dim=1)
    diagonal = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logits = (normalized @ normalized.T / temperature).masked_fill(diagonal, -torch.inf)
    is_positive = (labels[:, None] == labels) & ~diagonal
    log_probs = torch.where(is_positive, logits.log_softmax(1), 0.0)
    return -(log_probs.sum(1) / is_positive.sum(1)).mean()


def compute_club_bound(
    mean: Tensor, log_variance: Tensor, embeddings: Tensor, permutation: Tensor
) -> Tensor:
    """Return the sampled upper bound on the mutual information between two views.

    Args:
        mean: The mean of the first view's Gaussian embeddings, (B, D).
        log_variance: Their log-variance.
        embeddings: Those of the second view.
        permutation: The index of each row's negative, (B,).
    """
    difference = (mean - embeddings[permutation]).square() - (mean - embeddings).square()
    return (difference / log_variance.exp()).sum(1).mean() / 2


def compute_class_mmd(first: Tensor, second: Tensor, labels: Tensor) -> Tensor:
    """Return the biased MMD between two views within each class, averaged over the classes."""
    points, labels = torch.cat([first, second]), labels.repeat(2)
    norms = points.square().sum(1)
    squared_distances = (norms[:, None] + norms - 2 * points @ points.T).clamp(min=0)
    # All classes in one matrix, in which pairs from different classes have the weight 0.
    same_class = (labels[:, None] == labels).to(points.dtype)
    class_sizes = same_class.sum(1)
    sums = same_class @ (squared_distances.detach() * same_class).sum(1)
    bandwidth = (sums / (class_sizes * (class_sizes - 1))).clamp(min=1e-12)[:, None]
    kernel = sum((-squared_distances / (bandwidth * scale)).exp() for scale in (0.25, 0.5, 1, 2, 4))
    weights = torch.cat([2 / class_sizes[: len(first)], -2 / class_sizes[len(first) :]])
    return (weights[:, None] * weights * same_class * kernel).sum() / (1 / class_sizes).sum()


def _sample_convolution(kernel_size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Sample the weight and bias of a 3-to-3 convolution, as PyTorch initializes them."""
    bound = (3 * kernel_size**2) ** -0.5
    values = torch.empty(9 * kernel_size**2 + 3, device=device).uniform_(-bound, bound)
    return values[3:].view(3, 3, kernel_size, kernel_size), values[:3]


class Generator(nn.Module):
    """Random convolutions around a learned scale and shift of each pixel.

    All its tensors are buffers, because :class:`L2D` updates them without the run's optimizer.
    """

    def __init__(self, image_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        self.register_buffer("noise", torch.zeros(1))
        for k in KERNEL_SIZES:
            shape = (3, image_size - k + 1, image_size - k + 1)
            self.register_buffer(f"scale{k}", 1 + 0.1 * torch.randn(shape))
            self.register_buffer(f"shift{k}", 0.1 * torch.randn(shape))
        self.learned_names = [name for name, _ in self.named_buffers()]
        convolutions = {f"{prefix}{k}": k for k in KERNEL_SIZES for prefix in "ab"}
        for name, kernel_size in {_COLOR_CONVOLUTION: 1, **convolutions}.items():
            for suffix, value in zip("wb", _sample_convolution(kernel_size, torch.device("cpu"))):
                self.register_buffer(f"{name}_{suffix}", value.clone())

    def forward(self, images: Tensor, learned: dict[str, Tensor] | None = None) -> Tensor:
        """Run with random convolutions or, given the ``learned`` tensors, with the stored ones."""
        tensors = {**dict(self.named_buffers()), **(learned or {})}

        def get_convolution(name: str, kernel_size: int) -> tuple[Tensor, Tensor]:
            if learned is None:
                return _sample_convolution(kernel_size, images.device)
            return tensors[f"{name}_w"], tensors[f"{name}_b"]

        images = images + 0.01 * tensors["noise"] * torch.randn_like(images)
        recolored = F.conv2d(images, *get_convolution(_COLOR_CONVOLUTION, 1))
        branches = [F.dropout(recolored, 0.2, training=learned is None)]
        for k in KERNEL_SIZES:
            content = F.instance_norm(F.conv2d(images, *get_convolution(f"a{k}", k)))
            stylized = torch.addcmul(tensors[f"shift{k}"], content, tensors[f"scale{k}"])
            branches.append(F.conv_transpose2d(stylized, *get_convolution(f"b{k}", k)))
        weights = (torch.randn if learned is None else torch.ones)(5, device=images.device)
        weight_sum = weights.sum()
        weights = weights / weight_sum.abs().clamp(min=1e-6).copysign(weight_sum)
        return (weights.view(-1, 1, 1, 1, 1) * torch.stack(branches).tanh()).sum(0)


@MODELS.register_module()
class L2DHead(LinearClsHead):
    """Classifies a Gaussian embedding: a sample of it in L2D's training, and otherwise its mean.

    Args:
        num_classes: The number of classes.
        in_channels: The width of the pooled features.
        width: The width of the embedding.
        **kwargs: See ``LinearClsHead``.
    """

    def __init__(self, num_classes: int, in_channels: int, width: int = 512, **kwargs: Any) -> None:
        super().__init__(num_classes, width, **{"init_cfg": None, **kwargs})
        self.mean, self.log_variance = nn.Linear(in_channels, width), nn.Linear(in_channels, width)

    @override
    def pre_logits(self, feats: tuple[Tensor, ...]) -> Tensor:
        return F.leaky_relu(self.mean(feats[-1]))

    def sample_embeddings(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return a sample of the embeddings, their mean and their log-variance."""
        mean, log_variance = self.pre_logits((features,)), self.log_variance(features).relu()
        return mean + 0.2 * (log_variance / 2).exp() * torch.randn_like(mean), mean, log_variance


@MODELS.register_module()
class L2D(DGClassifier):
    """Trains a classifier with an :class:`L2DHead` against a generator of new styles.

    Each iteration first updates the generator by plain SGD, and then computes the classifier's
    loss. With an augmenter, the cross-entropy of the augmented images is added to that loss.

    Args:
        size: The side length of the square training images.
        generator_lr: The generator's learning rate.
        club_weight: The weight of CLUB relative to the MMD, in the generator's loss.
        **kwargs: See :class:`DGClassifier`.
    """

    def __init__(
        self,
        *,
        size: int = 224,
        generator_lr: float = 0.005,
        club_weight: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_range("L2D", "size", size, max(KERNEL_SIZES) + 1)
        if not isinstance(getattr(self, "head", None), L2DHead):
            raise InputError("L2D needs model.head.type=L2DHead.")
        if self.augmented_ratio or self.regularizers or self.uses_soft_labels:
            raise InputError(
                "L2D excludes model.share, model.regularizers and batch augmentations."
            )
        self.generator = Generator(size)
        self.generator_lr, self.club_weight = generator_lr, club_weight
        self.mean_loss_key = None

    def _diversify_images(self, images: Tensor, learned: dict[str, Tensor] | None = None) -> Tensor:
        """Return the paper's x+, in fp32."""
        size = self.generator.image_size
        if images.shape[1:] != (3, size, size):
            raise InputError(
                f"L2D with model.size={size} needs images of shape (3, {size}, {size}), got "
                f"{tuple(images.shape[1:])}. Set model.size to their side length."
            )
        with torch.autocast(images.device.type, enabled=False):
            pixels = 255 * self.generator(images.contiguous(), learned).sigmoid()
        return 0.6 * self.normalization.normalize(pixels) + 0.4 * images

    def _extract_features(self, *batches: Tensor) -> Tensor:
        images = torch.cat(batches).contiguous(memory_format=self.layout)
        return self.inner.extract_feat(images)[-1].float()

    def _compute_generator_loss(self, batch: TrainingBatch, learned: dict[str, Tensor]) -> Tensor:
        images = batch.images
        with autocast(self.precision, images.device):
            features = self._extract_features(self._diversify_images(images, learned), images)
        with torch.autocast(images.device.type, enabled=False):
            (generated, clean), (_, mean), (_, log_variance) = (
                tensor.chunk(2) for tensor in self.head.sample_embeddings(features)
            )
            permutation = torch.randperm(len(images), device=images.device)
            bound = compute_club_bound(mean, log_variance, generated, permutation)
            return compute_class_mmd(generated, clean, batch.targets) + self.club_weight * bound

    @override
    def compute_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        names = self.generator.learned_names
        buffers = [self.generator.get_buffer(name) for name in names]
        learned = [buffer.detach().requires_grad_() for buffer in buffers]
        loss = self._compute_generator_loss(batch, dict(zip(names, learned)))
        gradient = torch.cat([tensor.flatten() for tensor in torch.autograd.grad(loss, learned)])
        all_reduce(gradient, "mean")
        gradient = torch.where(gradient.sum().isfinite(), gradient, 0.0)  # fp16 may overflow
        for buffer, chunk in zip(buffers, gradient.split([b.numel() for b in buffers])):
            buffer.sub_(chunk.view_as(buffer), alpha=self.generator_lr)
        return dict(super().compute_losses(batch), generator_objective=loss.detach())

    @override
    def compute_task_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        images, clean_count = batch.images, batch.clean_count
        labels = torch.cat([batch.targets[:clean_count], batch.targets])
        # The rows are the generated, the clean and the augmented images.
        features = self._extract_features(self._diversify_images(images[:clean_count]), images)
        views, clean = slice(2 * clean_count), slice(clean_count, 2 * clean_count)
        with torch.autocast(images.device.type, enabled=False):
            embeddings, mean, log_variance = self.head.sample_embeddings(features)
            per_image_losses = F.cross_entropy(self.head.fc(embeddings), labels, reduction="none")
            error = (mean[clean] - embeddings[:clean_count]).square() / log_variance[clean].exp()
            losses = dict(
                loss_ce=per_image_losses[views].mean(),
                loss_contrast=compute_contrastive_loss(embeddings[views], labels[views]),
                loss_likelihood=(error + log_variance[clean]).mean(),
            )
        if batch.augmented_count:
            losses["loss_restyled"] = per_image_losses[2 * clean_count :].mean()
        return losses | split_cross_entropies(per_image_losses[clean_count:], clean_count)
