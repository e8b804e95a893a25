"""A stronger style adversary: a random style, then one step of ascent of a fixed length."""

from typing import Any, override

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ..core.validation import check_range
from ..ops.style import compute_style_gradient, normalize_style_step
from .base import StyleAugmenter
from .input_gradient import compute_input_gradient


@MODELS.register_module()
class RandAdvStyle(StyleAugmenter):
    """Starts from a random style, and follows the direction of the loss's gradient from there.

    AdvStyle's step shrinks with the loss, so its gamma must be tuned for each task. Here both
    sizes are fractions of the range of valid pixels, and the step has a constant length.

    Args:
        start: The standard deviation of the Gaussian noise on the style statistics.
        step: The root mean square of an image's step.
        **kwargs: See :class:`Augmenter`. ``clamp`` must be true.
    """

    def __init__(self, start: float = 0.1, step: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.get_bounds()
        check_range("RandAdvStyle", "start", start, 0)
        check_range("RandAdvStyle", "step", step, 0)
        self.start = start
        self.step = step

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        content, value_range = context["content"], self.get_bounds().to(mu).diff(dim=0)
        style = torch.stack([mu, sigma])
        style += self.start * value_range * torch.randn_like(style)

        perturbed = torch.addcmul(style[0], content, style[1])
        clamped = self.clamp_to_pixel_range(perturbed, context["images"])
        gradient = compute_input_gradient(clamped, context["objective"]) * (clamped == perturbed)
        direction = torch.stack(compute_style_gradient(gradient, content)) * value_range
        style += self.step * value_range * normalize_style_step(direction)
        return style[0], style[1]

    @override
    def extra_repr(self) -> str:
        return f"start={self.start}, step={self.step}"
