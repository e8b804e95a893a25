"""The baseline that ignores the buffer."""

from typing import Any, override

import torch
from mmengine.registry import MODELS
from torch import Tensor
from torchvision.transforms import ColorJitter, Compose, RandAugment, RandomErasing

from .base import StylizationResult, Stylizer
from .surface import RandomSource, restore_exposure


@MODELS.register_module()
class GenericAugmenter(Stylizer):
    """torchvision's color jitter, RandAugment and random erasing, as a stylizer."""

    def __init__(self, **thresholds: Any) -> None:
        super().__init__(**thresholds)
        self.color_transforms = Compose([ColorJitter(0.4, 0.4, 0.4, 0.1), RandAugment()])
        self.erase = RandomErasing(0.5, scale=(0.02, 0.2), value="random")

    @override
    def apply_style(
        self, normalized_images: Tensor, masks: Tensor, styles: Tensor, rng: RandomSource
    ) -> Tensor:
        images = restore_exposure(
            normalized_images, normalized_images.new_tensor(200.0)
        ).cpu()  # below 255 to limit clipping
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(int(rng.indices(2**31, 1)))
            centered = [self.erase((self.color_transforms(image) - 100.0) / 50) for image in images]
        return (torch.stack(centered) / 4 + 0.5).to(normalized_images.device)

    def is_acceptable(self, originals: Tensor, stylized: Tensor, masks: Tensor) -> Tensor:
        """Accept all images: these operations move the symbol, which the base class rejects."""
        return torch.ones(len(originals), dtype=torch.bool, device=originals.device)

    @override
    def forward(self, images: Tensor, masks: Tensor, seed: int) -> StylizationResult:
        return super().forward(images, torch.ones_like(masks), seed)
