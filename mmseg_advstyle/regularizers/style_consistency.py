"""SHADE's style consistency (Zhao, Zhong, Zhao, Sebe and Lee, ECCV 2022)."""

import math
from typing import override

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..core.structures import TrainingBatch
from ..errors import InputError
from .base import Regularizer


def compute_jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    """Return the divergence of two logit tensors, (B, C, ...), as a mean over the other axes."""
    logits = torch.stack([first, second]).to(torch.promote_types(first.dtype, torch.float32))
    if first.shape[1] == 1:  # one channel represents two classes
        logits = torch.cat([torch.zeros_like(logits), logits], 2)
    log_p = logits.log_softmax(2)
    log_mean = log_p.logsumexp(0) - math.log(2)
    return (log_p.exp() * (log_p - log_mean)).sum(2).mean()


@MODELS.register_module()
class StyleConsistency(Regularizer):
    """The Jensen-Shannon divergence between the predictions for an image and its augmented copy.

    Args:
        weight: The weight of the loss.
        layer: The name of the layer that outputs the logits. They are compared at its resolution.
    """

    requires_paired_batch = True

    def __init__(self, weight: float = 10.0, *, layer: str = "decode_head.conv_seg") -> None:
        super().__init__()
        self.weight, self.layer = weight, layer

    @override
    def select_layers(self, model: nn.Module) -> list[nn.Module]:
        return [self.get_layer(model, self.layer)]

    @override
    def compute_losses(self, features: list[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
        if not batch.augmented_count:
            raise InputError(
                "StyleConsistency compares an image with its augmented copy. Add an augmenter, or "
                "the regularizer StyleHallucination."
            )
        return {"loss_consistency": self.weight * compute_jensen_shannon(*features[-1].chunk(2))}
