"""The composition of augmenters."""

from collections.abc import Sequence
from typing import Any, override

from mmengine.registry import MODELS
from torch import Tensor, nn

from ..errors import InputError
from .base import Augmenter, Objective


@MODELS.register_module()
class AugmenterChain(Augmenter):
    """Applies each augmenter to the output of the previous one. The batch is doubled only once.

    Args:
        augmenters: :class:`Augmenter` modules or their configs.
        **kwargs: See :class:`Augmenter`. They are also the defaults of those configs.
    """

    def __init__(self, augmenters: Sequence[dict[str, Any] | Augmenter], **kwargs: Any) -> None:
        super().__init__(clamp=False)  # each augmenter clamps its own output
        if not isinstance(augmenters, Sequence) or not augmenters:
            raise InputError(
                f"AugmenterChain: augmenters must be a non-empty list, got {augmenters!r}."
            )
        self.augmenters = nn.ModuleList(
            MODELS.build(item, default_args=kwargs) if isinstance(item, dict) else item
            for item in augmenters
        )

    @override
    def perturb(self, images: Tensor, objective: Objective | None) -> Tensor:
        for augmenter in self.augmenters:
            images = augmenter(images, objective)
        return images
