"""EFDMix: exact feature distribution mixing (Zhang, Li, Li, Jia and Zhang, CVPR 2022)."""

from collections.abc import Sequence
from typing import override

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ..errors import InputError
from .base import RESNET_STAGES
from .feature_augmenter import FeatureAugmenter


@MODELS.register_module()
class EFDMix(FeatureAugmenter):
    """Mixes each feature value with the value of the same rank in another image's channel.

    The gradient passes to the image unchanged, and to the other image with the mixing weight.

    Args:
        alpha: Each image's weight is sampled from Beta(alpha, alpha).
        layers: See :class:`FeatureAugmenter`.
        prob: See :class:`FeatureAugmenter`.
    """

    def __init__(
        self, alpha: float = 0.1, *, layers: Sequence[str] = RESNET_STAGES[:3], prob: float = 0.5
    ) -> None:
        super().__init__(layers, prob)
        if not alpha > 0:
            raise InputError(f"EFDMix: alpha must be positive, got {alpha!r}.")
        self.alpha = alpha

    @override
    def perturb_features(self, features: Tensor) -> Tensor:
        permutation = torch.randperm(len(features), device=features.device)
        alpha = features.new_full((len(features), 1, 1, 1), self.alpha)
        weight = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        values, order = features.flatten(2).contiguous().sort(stable=True)
        matched = torch.zeros_like(values).scatter(2, order, values[permutation])
        return features + weight * (matched.view(features.shape) - features.detach())
