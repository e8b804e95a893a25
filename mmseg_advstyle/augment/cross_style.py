"""CrossStyle: the AdvStyle paper's baseline in which images exchange styles."""

from typing import Any, override

from mmengine.registry import MODELS
from torch import Tensor

from .base import StyleAugmenter, sample_derangement


@MODELS.register_module()
class CrossStyle(StyleAugmenter):
    """Gives each image the style of another image in the batch; each style is used once."""

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        permutation = sample_derangement(len(mu), mu.device)
        return mu[permutation], sigma[permutation]
