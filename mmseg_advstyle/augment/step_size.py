"""Style steps whose size is set in gray levels, independent of the task and of the loss."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..ops.style import normalize_style_step
from .base import StyleAugmenter

STEP_RANGE = (8.0, 512.0)


class SizedStyleAugmenter(StyleAugmenter):
    """A style augmenter whose strength is a number or ``"auto"``.

    Args:
        name: The name of the strength argument, for messages.
        strength: Its value.
        step_range: The smallest and the largest step with ``"auto"``. Each image's size is sampled
            log-uniformly. A size is the root mean square change of the channel means and standard
            deviations before the clamp, in gray levels, of which the pixel range has 255.
        **kwargs: See :class:`Augmenter`.
    """

    def __init__(
        self, name: str, strength: float | str, step_range: Sequence[float], /, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        owner = type(self).__name__
        if strength == "auto":
            self.get_bounds()
        elif not (isinstance(strength, Real) and strength >= 0):
            raise InputError(f"{owner}: {name} must be at least 0, or 'auto', got {strength!r}.")
        match step_range:
            case [int() | float() as low, int() | float() as high] if 0 < low <= high < math.inf:
                self.step_range = low, high
            case _:
                raise InputError(
                    f"{owner}: step_range must be (low, high) with 0 < low <= high, "
                    f"got {step_range!r}."
                )

    def apply_step(self, mu: Tensor, sigma: Tensor, direction: Tensor) -> tuple[Tensor, Tensor]:
        """Step from ``mu`` and ``sigma`` along ``direction``, (2, B, C, 1, 1), in pixel units."""
        low, high = self.step_range
        sizes = low * (high / low) ** torch.rand_like(mu[:, :1])
        gray_level = self.get_bounds().to(mu).diff(dim=0) / 255
        step = sizes * gray_level * normalize_style_step(direction)
        return mu + step[0], sigma + step[1]
