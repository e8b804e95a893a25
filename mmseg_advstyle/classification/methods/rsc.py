"""RSC: representation self-challenging (Huang, Wang, Xing and Huang, ECCV 2020)."""

import math
import random
from typing import Any, override

import torch
from mmpretrain.models import LinearClsHead
from mmpretrain.registry import MODELS
from torch import Tensor

from ...core.structures import Targets
from ...core.validation import check_range
from ...errors import InputError
from ...regularizers import ScheduleContext, ScheduledMethod
from ..labels import get_labels


def _mask_top_scores(scores: Tensor, ratio: float) -> Tensor:
    """Return ones, with zeros at the highest ``ratio`` of each row of ``scores``, rounded up."""
    indices = scores.topk(math.ceil(scores.shape[1] * ratio - 1e-9)).indices
    return torch.ones_like(scores).scatter_(1, indices, 0.0)


def _get_feature_map(feats: tuple[Tensor, ...]) -> Tensor:
    if feats[-1].ndim != 4:
        raise InputError(
            f"RSCHead needs a feature map (B, C, H, W), got {tuple(feats[-1].shape)}. Set "
            "model.neck=None."
        )
    return feats[-1]


@MODELS.register_module()
class RSCHead(LinearClsHead, ScheduledMethod):
    """A linear head that pools the feature map, and in training masks its most predictive part.

    Use it with ``neck=None``. Its weights are those of a ``LinearClsHead`` after average pooling.
    Each batch is masked either spatially or by channel, with equal probability.

    Args:
        spatial_drop_ratio: The fraction of positions to mask.
        channel_drop_ratio: The fraction of channels to mask.
        batch_ratio: The initial fraction of the batch that is masked.
        batch_ratio_increment: The increase of that fraction every ``increment_epochs`` epochs.
        increment_epochs: See ``batch_ratio_increment``.
        **kwargs: See ``LinearClsHead``.
    """

    takes_labels = True
    training_only_arguments = (
        *("spatial_drop_ratio", "channel_drop_ratio"),
        *("batch_ratio", "batch_ratio_increment", "increment_epochs"),
    )

    def __init__(
        self,
        *,
        spatial_drop_ratio: float = 1 / 3,
        channel_drop_ratio: float = 160 / 512,
        batch_ratio: float = 0.3,
        batch_ratio_increment: float = 0.2,
        increment_epochs: int = 10,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_range("RSCHead", "spatial_drop_ratio", spatial_drop_ratio, 0, 1)
        check_range("RSCHead", "channel_drop_ratio", channel_drop_ratio, 0, 1)
        check_range("RSCHead", "batch_ratio", batch_ratio, 0, 1)
        check_range("RSCHead", "increment_epochs", increment_epochs, 1)
        self.spatial_drop_ratio, self.channel_drop_ratio = spatial_drop_ratio, channel_drop_ratio
        self.batch_ratio, self.batch_ratio_increment = batch_ratio, batch_ratio_increment
        self.increment_epochs, self.increment_count = increment_epochs, 0

    @override
    def is_update_due(self, context: ScheduleContext) -> bool:
        return context.epoch // self.increment_epochs != self.increment_count

    @override
    def update_state(self, context: ScheduleContext) -> None:
        self.increment_count = context.epoch // self.increment_epochs

    @override
    def pre_logits(self, feats: tuple[Tensor, ...]) -> Tensor:
        return _get_feature_map(feats).mean((2, 3))

    @torch.no_grad()
    def compute_mask(self, features: Tensor, labels: Tensor, is_spatial: bool) -> Tensor:
        """Return the factor for ``features``, (B, C, H, W), in a shape that broadcasts to them."""
        batch_size = len(features)
        classes = labels if labels.ndim == 1 else labels.argmax(1)
        # The gradient of the target logit is that class's weights, divided among the positions.
        scores = self.fc.weight[classes]
        if is_spatial:
            scores = torch.einsum("bc,bchw->bhw", scores, features)
            mask = _mask_top_scores(scores.flatten(1), self.spatial_drop_ratio)
            mask = mask.view_as(scores)[:, None]
        else:
            mask = _mask_top_scores(scores, self.channel_drop_ratio)[..., None, None]
        unmasked_probs, masked_probs = (
            self((x,)).softmax(1).gather(1, classes[:, None])[:, 0]
            for x in (features, features * mask)
        )
        decreases = (unmasked_probs - masked_probs - 1e-4).clamp(min=0)
        ratio = self.batch_ratio + self.batch_ratio_increment * self.increment_count
        threshold = decreases.sort(descending=True).values[
            min(round(batch_size * ratio), batch_size - 1)
        ]
        return torch.where((decreases > threshold).view(-1, 1, 1, 1), mask, 1.0)

    @override
    def loss(
        self, feats: tuple[Tensor, ...], data_samples: Targets, **kwargs: Any
    ) -> dict[str, Tensor]:
        self.check_is_scheduled()
        features, labels = _get_feature_map(feats).float(), get_labels(data_samples)
        # In fp32, since bf16 would round the scores and the small decreases to ties.
        with torch.autocast(features.device.type, enabled=False):
            logits = self((features * self.compute_mask(features, labels, random.random() < 0.5),))
        return dict(loss=self.loss_module(logits, labels, avg_factor=len(logits), **kwargs))
