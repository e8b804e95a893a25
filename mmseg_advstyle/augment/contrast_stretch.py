"""A fixed contrast stretch: the effect of clamping a normalized image to [0, 1]."""

from typing import Any, override

from mmengine.registry import MODELS
from torch import Tensor

from ..errors import InputError
from .base import Augmenter, Objective


@MODELS.register_module()
class ContrastStretch(Augmenter):
    """Stretches the values from ``low`` to ``high`` to the whole pixel range, and clips the rest.

    The defaults give ``clamp((pixel - mean) / std, 0, 1)``. Under ImageNet normalization, that
    multiplies the contrast by about 4.4.

    Args:
        low: The normalized value that becomes black.
        high: The normalized value that becomes white.
        **kwargs: See :class:`Augmenter`. ``clamp`` must be true.
    """

    def __init__(self, low: float = 0.0, high: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        black, white = self.get_bounds()
        if not (low < high and ((black < low) & (low < white)).any()):
            raise InputError(
                f"ContrastStretch: low must be below high={high}, and between the normalized "
                f"values of black ({black.min():.3g}) and white ({white.max():.3g}), got {low}."
            )
        self.low, self.high = low, high

    @override
    def perturb(self, images: Tensor, objective: Objective | None) -> Tensor:
        black, white = self.get_bounds().to(images)
        return black.lerp(white, ((images - self.low) / (self.high - self.low)).clamp(0, 1))

    @override
    def extra_repr(self) -> str:
        return f"low={self.low}, high={self.high}"
