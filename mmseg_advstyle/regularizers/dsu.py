"""DSU: domain shifts with uncertainty (Li et al., ICLR 2022)."""

from collections.abc import Sequence
from typing import override

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ..ops.style import compute_style_statistics
from .base import RESNET_STAGES
from .feature_augmenter import FeatureAugmenter

_EPSILON = 1e-6


@MODELS.register_module()
class DSU(FeatureAugmenter):
    """Adds Gaussian noise to the features' channel means and standard deviations.

    The noise of each statistic has that statistic's standard deviation over the batch. Gradients
    pass through all of them. See :class:`FeatureAugmenter` for the arguments.
    """

    def __init__(
        self,
        *,
        layers: Sequence[str] = ("backbone.conv1", "backbone.maxpool", *RESNET_STAGES),
        prob: float = 0.5,
    ) -> None:
        super().__init__(layers, prob)

    @override
    def perturb_features(self, features: Tensor) -> Tensor:
        mu, sigma = compute_style_statistics(features, _EPSILON)
        mu_noise, sigma_noise = (
            torch.randn_like(value) * (value.var(0) + _EPSILON).sqrt() for value in (mu, sigma)
        )
        gain = 1 + sigma_noise / sigma
        return features * gain + (mu + mu_noise - mu * gain)
