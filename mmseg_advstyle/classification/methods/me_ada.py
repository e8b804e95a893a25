"""ME-ADA: maximum-entropy adversarial data augmentation (Zhao et al., NeurIPS 2020)."""

from typing import Any, override

from mmpretrain.registry import MODELS
from torch import Tensor

from .ada import ADA
from .adversarial_pool import ExtraObjective


@MODELS.register_module()
class MEADA(ADA):
    """ADA whose ascent also maximizes the prediction's entropy, and whose rounds double the data.

    Args:
        eta: The weight of the entropy.
        **kwargs: See :class:`ADA`.
    """

    def __init__(self, *, eta: float = 10.0, **kwargs: Any) -> None:
        super().__init__(**{"rounds": 3, "image_count": None, "clamp": True, **kwargs})
        self.eta = eta

    @override
    def build_extra_objective(self, origins: Tensor) -> ExtraObjective:
        return lambda images, logits: -self.eta * (logits.softmax(1) * logits.log_softmax(1)).sum(1)
