"""DRPC's pyramid consistency (Yue et al., ICCV 2019)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import override

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from mmengine.structures import PixelData
from torch import Tensor, nn

from ..core.structures import TrainingBatch
from ..core.validation import check_range
from ..errors import InputError
from ..ops.geometry import crop_and_resize
from .base import RESNET_STAGES, Regularizer

_GRID_SIZES = (1, 2, 4, 8)


def pool_pyramid(features: Tensor, boxes: Tensor) -> Tensor:
    """Average ``features``, (B, C, H, W), over grids of 1, 2, 4 and 8 cells a side, to (B, C, 85).

    The grids divide ``boxes``, rows of ``(left, top, width, height)`` as fractions of the sides. A
    position counts in proportion to its overlap with a cell, so a box needs no alignment.
    """
    cell_count = _GRID_SIZES[-1]

    def compute_weights(start: Tensor, extent: Tensor, length: int) -> Tensor:
        fractions = torch.arange(cell_count + 1, device=boxes.device) / cell_count
        edges = (start[:, None] + extent[:, None] * fractions) * length
        coverage = (edges[..., None] - torch.arange(length, device=boxes.device)).clamp(0, 1)
        overlap = coverage[:, 1:] - coverage[:, :-1]
        return (overlap / overlap.sum(2, keepdim=True)).to(features.dtype)

    left, top, width, height = boxes.T
    row_weights = compute_weights(top, height, features.shape[2])
    column_weights = compute_weights(left, width, features.shape[3])
    rows = torch.einsum("bih,bhwc->biwc", row_weights, features.permute(0, 2, 3, 1))
    cells = torch.einsum("bjw,biwc->bcij", column_weights, rows)
    cells = cells.to(torch.promote_types(cells.dtype, torch.float32))
    return torch.cat([F.avg_pool2d(cells, cell_count // n).flatten(2) for n in _GRID_SIZES], 2)


@MODELS.register_module()
class PyramidConsistency(Regularizer):
    """Makes pooled features agree across styles, and between an image and an enlarged crop of it.

    It appends a crop of each image to the batch. With the augmenter's copies, the training pass has
    four views of each image, and all get the segmentation loss.

    Args:
        weight: The weight of both losses.
        layers: The names of the compared layers, from shallow to deep. The n-th of N has the weight
            ``n / N``.
        min_scale: A crop's side, relative to the image's, is uniform between this and 1.
    """

    requires_paired_batch = True

    def __init__(
        self,
        weight: float = 1.0,
        *,
        layers: Sequence[str] = (*RESNET_STAGES, "decode_head.project"),
        min_scale: float = 0.5,
    ) -> None:
        super().__init__()
        check_range("PyramidConsistency", "weight", weight, 0)
        check_range("PyramidConsistency", "min_scale", min_scale, 0.01, 1)
        self.weight, self.layers, self.min_scale = weight, layers, min_scale

    @override
    def select_layers(self, model: nn.Module) -> list[nn.Module]:
        return self.get_layers(model, self.layers)

    @override
    def prepare_batch(self, batch: TrainingBatch) -> TrainingBatch:
        images, labels, samples = batch.images, batch.targets, batch.data_samples
        if labels.ndim != 3:
            raise InputError(
                "PyramidConsistency crops label maps, so it needs a segmentor. Remove it from "
                "model.regularizers."
            )
        noise = torch.rand(len(images), 3, device=images.device)
        side = (self.min_scale + (1 - self.min_scale) * noise[:, :1]).expand(-1, 2)
        boxes = torch.cat([noise[:, 1:] * (1 - side), side], 1)
        crops = crop_and_resize(images, boxes.to(images.dtype))
        crop_labels = crop_and_resize(labels[:, None].float(), boxes, "nearest").to(labels.dtype)
        if samples is not None:
            label_maps = (PixelData(data=label) for label in crop_labels)
            samples = [*samples, *(s.new(gt_sem_seg=m) for s, m in zip(samples, label_maps))]
        return replace(
            batch,
            images=torch.cat([images, crops]),
            targets=torch.cat([labels, crop_labels[:, 0]]),
            auxiliary_targets={**batch.auxiliary_targets, "crop_box": boxes.repeat(2, 1)},
            data_samples=samples,
        )

    @override
    def compute_losses(self, features: list[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
        if not batch.augmented_count:
            raise InputError(
                "PyramidConsistency compares an image with its augmented copy. Add an augmenter, "
                "such as ReferenceStyle."
            )
        boxes = batch.auxiliary_targets["crop_box"]
        whole_boxes = F.pad(torch.zeros_like(boxes[:, :2]), (0, 2), value=1.0)
        domain_losses, crop_losses = [], []
        for index, feature in enumerate(features):
            self.check_feature_map(feature)
            # The leading axes are (clean, augmented), (image, crop) and the batch.
            whole, windows = (
                pool_pyramid(feature, box).unflatten(0, (2, 2, -1)) for box in (whole_boxes, boxes)
            )
            weight = self.weight * (index + 1) / len(features)
            # The two styles' distances to their mean add up to the distance between them.
            domain_losses.append(weight * F.l1_loss(whole[0, 0], whole[1, 0]))
            crop_losses.append(weight * 2 * F.l1_loss(windows[:, 0], whole[:, 1]))
        return {
            "loss_across_domains": torch.stack(domain_losses).sum(),
            "loss_within_image": torch.stack(crop_losses).sum(),
        }
