"""AdvPixel: the AdvStyle paper's baseline that perturbs pixels instead of styles."""

from typing import Any, override

from mmengine.registry import MODELS
from torch import Tensor

from .base import Augmenter, Objective
from .input_gradient import compute_input_gradient


@MODELS.register_module()
class AdvPixel(Augmenter):
    """One step along the sign of each pixel's gradient.

    The paper gives no setting. A pixel's raw gradient shrinks with the image's area, so the sign
    is used, which is independent of the crop size.

    Args:
        step: The step size, in the units of the normalized image. The default is about two gray
            levels of 255 under ImageNet normalization.
        **kwargs: See :class:`Augmenter`.
    """

    uses_clean_input_gradient = True

    def __init__(self, step: float = 0.035, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step

    @override
    def perturb(self, images: Tensor, objective: Objective | None) -> Tensor:
        return images + self.step * compute_input_gradient(images, objective).sign()
