"""AdvStyle (Zhong, Zhao, Lee and Sebe, NeurIPS 2022)."""

from collections.abc import Sequence
from typing import Any, Literal, override

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ..core.validation import check_range
from ..ops.style import compute_style_gradient
from .input_gradient import compute_input_gradient
from .step_size import STEP_RANGE, SizedStyleAugmenter


@MODELS.register_module()
class AdvStyle(SizedStyleAugmenter):
    """One step of gradient ascent on each image's channel means and standard deviations.

    With ``L`` the image's loss, ``mu += gamma / reference_batch * dL/dmu``, and ``sigma``
    likewise.

    Args:
        gamma: The paper's step size. With ``"auto"``, the gradient gives only the direction, and
            ``step_range`` the size.
        reference_batch: The batch size that ``gamma`` was tuned with. The paper differentiates a
            batch mean, which divides each image's step by the batch size. Dividing by a constant
            makes the step independent of the actual batch size, so keep the default.
        step_range: See :class:`SizedStyleAugmenter`.
        **kwargs: See :class:`Augmenter`.
    """

    uses_clean_input_gradient = True

    def __init__(
        self,
        gamma: float | Literal["auto"] = 3.0,
        *,
        reference_batch: int = 4,
        step_range: Sequence[float] = STEP_RANGE,
        **kwargs: Any,
    ) -> None:
        super().__init__("gamma", gamma, step_range, **kwargs)
        check_range("AdvStyle", "reference_batch", reference_batch, 1)
        self.gamma = gamma
        self.reference_batch = reference_batch

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        gradient = compute_input_gradient(context["images"], context["objective"])
        mean_gradient, std_gradient = compute_style_gradient(gradient, context["content"])
        if self.gamma == "auto":
            gradients = torch.stack([mean_gradient, std_gradient])
            return self.apply_step(mu, sigma, gradients * self.get_bounds().to(mu).diff(dim=0))
        step_size = self.gamma / self.reference_batch
        return mu + step_size * mean_gradient, sigma + step_size * std_gradient

    @override
    def extra_repr(self) -> str:
        return f"gamma={self.gamma}, reference_batch={self.reference_batch}"
