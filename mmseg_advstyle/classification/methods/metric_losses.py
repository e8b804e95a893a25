"""CCSA and d-SNE with one source: losses on the distances between the embeddings of a batch."""

from typing import override

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...core.structures import TrainingBatch
from ...core.validation import check_range
from ...errors import InputError
from ...regularizers import Regularizer


class MetricLoss(Regularizer):
    """A loss on the pairwise distances of the pooled features.

    Args:
        weight: The weight of the loss, relative to the cross-entropy.
        margin: The separation beyond which different classes add no loss.
    """

    def __init__(self, weight: float, margin: float) -> None:
        super().__init__()
        check_range(type(self).__name__, "weight", weight, 0)
        check_range(type(self).__name__, "margin", margin, 0)
        self.weight, self.margin = weight, margin

    @override
    def select_layers(self, model: nn.Module) -> list[nn.Module]:
        return [self.get_layer(model, "neck" if model.with_neck else "backbone")]

    @override
    def compute_losses(self, features: list[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
        labels = batch.targets
        if labels.ndim != 1:
            raise InputError(
                f"{type(self).__name__} needs one class index for each image, got labels of shape "
                f"{tuple(labels.shape)}. Remove it, or the batch augmentations."
            )
        embeddings = features[-1][-1].flatten(1)  # MMPretrain's modules return a tuple of stages
        with torch.autocast(embeddings.device.type, enabled=False):
            embeddings = embeddings.to(torch.promote_types(embeddings.dtype, torch.float32))
            centered = embeddings - embeddings.mean(0)  # reduces the cancellation below
            gram = centered @ centered.T
            squared_distances = (gram.diagonal()[:, None] + gram.diagonal() - 2 * gram).clamp(min=0)
            loss = self.compute_distance_loss(squared_distances, labels[:, None] == labels)
        return {f"loss_{type(self).__name__.lower()}": self.weight * loss}

    def compute_distance_loss(self, squared_distances: Tensor, is_same_class: Tensor) -> Tensor:
        """Return the loss, given two (B, B) matrices. Subclasses implement this."""
        raise NotImplementedError


@MODELS.register_module()
class CCSA(MetricLoss):
    """The contrastive loss of Motiian et al. (ICCV 2017), over all pairs of the batch.

    A pair costs ``d ** 2`` within a class, and ``max(0, margin - d) ** 2`` otherwise. The two means
    are weighted 1:3, like the authors' pair counts. The default ``weight`` is their 0.25 / 0.75.
    """

    def __init__(self, weight: float = 1 / 3, *, margin: float = 1.0) -> None:
        super().__init__(weight, margin)

    @override
    def compute_distance_loss(self, squared_distances: Tensor, is_same_class: Tensor) -> Tensor:
        same_count = is_same_class.sum() - len(is_same_class)  # the diagonal is zero
        attraction = (squared_distances * is_same_class).sum() / same_count.clamp(min=1)
        violations = (self.margin - squared_distances.clamp(min=1e-8).sqrt()).relu().square()
        repulsion = (violations * ~is_same_class).sum() / (~is_same_class).sum().clamp(min=1)
        return 0.25 * attraction + 0.75 * repulsion


@MODELS.register_module()
class DSNE(MetricLoss):
    """The loss of d-SNE (Xu et al., CVPR 2019), with each image of the batch as an anchor.

    The largest squared distance within the anchor's class must be ``margin`` below the smallest one
    to another class. The default ``weight`` is the authors' 0.1 / 0.9.
    """

    def __init__(self, weight: float = 1 / 9, *, margin: float = 1.0) -> None:
        super().__init__(weight, margin)

    @override
    def compute_distance_loss(self, squared_distances: Tensor, is_same_class: Tensor) -> Tensor:
        farthest_same = (squared_distances * is_same_class).amax(1)
        row_maximum = squared_distances.amax(1, keepdim=True)
        nearest_other = torch.where(is_same_class, row_maximum, squared_distances).amin(1)
        return (farthest_same - nearest_other + self.margin).relu().mean()
