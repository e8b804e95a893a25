"""SHADE's retrospection consistency (Zhao, Zhong, Zhao, Sebe and Lee, ECCV 2022)."""

from collections.abc import Sequence
from typing import Literal, override

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..core.structures import TrainingBatch
from ..errors import InputError
from ..models.backbones.external import NetworkAdapter
from ..models.teacher import Teacher
from .base import Regularizer


def find_dominated_cells(
    labels: Tensor, size: Sequence[int], classes: Sequence[int], coverage: float
) -> Tensor:
    """Mark the cells of a ``size`` grid, (B, h, w), that one of ``classes`` covers sufficiently."""
    class_masks = torch.stack([labels == index for index in classes], 1).float()
    return F.adaptive_avg_pool2d(class_masks, (size[0], size[1])).amax(1) >= coverage


@MODELS.register_module()
class Retrospection(Regularizer):
    """Keeps the backbone's deepest features close to those of its initial weights.

    The loss is the mean squared difference from a frozen teacher, which gets the clean images. The
    teacher is stored in checkpoints, and omitted from exports.

    Args:
        weight: The weight of the loss.
        classes: The loss uses only cells that one of these classes dominates; ``None`` uses all.
            ``"foreground"`` is the task's default: in segmentation, Cityscapes' "thing" classes.
        coverage: The fraction of a cell that the class must cover.
        layer: The name of the backbone.
    """

    requires_paired_batch = True

    def __init__(
        self,
        weight: float = 1.0,
        *,
        classes: Sequence[int] | Literal["foreground"] | None = "foreground",
        coverage: float = 0.75,
        layer: str = "backbone",
    ) -> None:
        super().__init__()
        self.weight, self.coverage, self.layer = weight, coverage, layer
        self.uses_task_classes = isinstance(classes, str)
        self.classes = None if isinstance(classes, str) else classes

    @override
    def bind(self, model: nn.Module, foreground_classes: Sequence[int] | None = None) -> None:
        if self.uses_task_classes:
            self.classes = foreground_classes
        backbone = self.get_layer(model, self.layer)
        if isinstance(backbone, NetworkAdapter):
            raise InputError(
                f"Retrospection: layer={self.layer!r} is a complete network, whose output is not "
                f"pretrained features. Name its encoder, such as '{self.layer}.network.encoder'."
            )
        self.teacher = Teacher(backbone)
        super().bind(model)

    @override
    def select_layers(self, model: nn.Module) -> list[nn.Module]:
        return [self.get_layer(model, self.layer)]

    @override
    def init_from_model(self, model: nn.Module) -> None:
        self.teacher.load_state_dict(self.get_layer(model, self.layer).state_dict())

    @override
    def compute_losses(self, features: list[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
        view_count = 2 if batch.augmented_count else 1
        target = self.teacher(batch.images[: batch.clean_count])[-1]
        student = features[-1][-1].to(torch.promote_types(target.dtype, torch.float32))
        errors = (student - target.repeat(view_count, 1, 1, 1)).square().mean(1)
        if self.classes is None:
            return {"loss_retrospection": self.weight * errors.mean()}
        labels = batch.targets[: batch.clean_count]
        mask = find_dominated_cells(labels, errors.shape[1:], self.classes, self.coverage)
        mask = mask.repeat(view_count, 1, 1)
        return {"loss_retrospection": self.weight * (errors * mask).sum() / mask.sum().clamp(min=1)}
