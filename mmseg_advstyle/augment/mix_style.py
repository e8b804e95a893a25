"""MixStyle (Zhou, Yang, Qiao and Xiang, ICLR 2021), on images as in the AdvStyle paper."""

from typing import Any, override

import torch
from mmengine.registry import MODELS
from torch import Tensor

from .base import StyleAugmenter, sample_derangement


@MODELS.register_module()
class MixStyle(StyleAugmenter):
    """Gives each image a convex combination of its style and that of another image in the batch.

    Args:
        alpha: Each image's weight is sampled from Beta(alpha, alpha). The AdvStyle paper gives no
            value; the default is the MixStyle paper's.
        **kwargs: See :class:`Augmenter`.
    """

    def __init__(self, alpha: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = alpha

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        permutation = sample_derangement(len(mu), mu.device)
        alpha = mu.new_full((len(mu), 1, 1, 1), self.alpha)
        weight = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        return mu.lerp(mu[permutation], weight), sigma.lerp(sigma[permutation], weight)
