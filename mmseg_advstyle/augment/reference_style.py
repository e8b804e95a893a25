"""Color transfer from reference images, which replaces the CycleGANs of DRPC."""

from typing import Any, override

from mmengine.registry import MODELS
from torch import Tensor

from ..ops.style import compute_style_statistics
from .base import StyleAugmenter
from .reference_images import ReferenceAugmenter


@MODELS.register_module()
class ReferenceStyle(ReferenceAugmenter, StyleAugmenter):
    """Gives each image the channel means and standard deviations of a random reference image."""

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        return compute_style_statistics(self.sample_references(context["images"]))
