"""Correcting pseudo-labels with class prototypes of the frames (after ProDA; Zhang et al., 2021).

The head's decision boundaries fit the source. The frames' own feature clusters are a second
opinion that does not depend on them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.device import autocast
from ...data.input_pipeline import PackedImage
from ..segmenter import Segmenter
from .pixel_styles import build_network_input

_PROBABILITY_POWER = 4  # confident pixels dominate a prototype


@torch.no_grad()
def extract_features(segmenter: Segmenter, packed: PackedImage) -> Tensor | None:
    """Return the backbone's second-to-last feature map, (C, h, w), if it has several.

    The last map is the most specialized to the source, and corrects fewer labels.
    """
    model, images = segmenter.model, build_network_input(segmenter, packed)
    with autocast(model.precision, images.device):
        outputs = model.backbone(images) if hasattr(model, "backbone") else None
    match outputs:
        case [*_, Tensor(ndim=4) as features, _]:
            return features[0].float()
    return None


@dataclass(frozen=True)
class ClassPrototypes:
    """The direction of each class in a feature space.

    Attributes:
        mean: The mean feature of all pixels, (C,).
        directions: The unit vectors from ``mean`` to each class's mean feature, (classes, C).
    """

    mean: Tensor
    directions: Tensor

    @classmethod
    def estimate(cls, samples: Iterable[tuple[Tensor, Tensor]]) -> Self | None:
        """Average over pairs of features, (C, h, w), and class probabilities, (classes, H, W)."""
        sums: Tensor | int = 0
        for features, probabilities in samples:
            _, height, width = features.shape
            weights = F.adaptive_avg_pool2d(probabilities, (height, width)) ** _PROBABILITY_POWER
            # The extra row weights all pixels equally, and the extra column sums the weights.
            weights, features = (
                F.pad(x.flatten(1).double(), (0, 0, 0, 1), value=1) for x in (weights, features)
            )
            sums = weights @ features.T + sums
        if not isinstance(sums, Tensor):
            return None
        means = (sums[:, :-1] / sums[:, -1:].clamp(min=1e-300)).float()
        return cls(means[-1], F.normalize(means[:-1] - means[-1], dim=1))

    def compute_similarities(self, features: Tensor) -> Tensor:
        """Return the cosine of each centered feature with each direction, (classes, h, w)."""
        centered = F.normalize(features - self.mean[:, None, None], dim=0)
        return torch.einsum("kc,chw->khw", self.directions, centered)
