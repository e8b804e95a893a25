"""The base classes of augmenters, which handle validation, precision and clamping."""

from collections.abc import Callable, Sequence
from typing import Any, override

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..ops.style import compute_style_statistics

Objective = Callable[[Tensor], Tensor]
"""Maps images (B, C, H, W) to one loss for each image, (B,)."""


class Augmenter(nn.Module):
    """Maps ``(images, objective)`` to detached images of the same shape and dtype.

    It receives neither labels nor a model, so one class serves any task.

    Args:
        clamp: Keep the result within the range of valid pixels.
        mean: The mean in the images' normalization, ``(pixel - mean) / std``: one number, or one
            for each channel. ``clamp`` needs it; the model wrapper takes it from its preprocessor.
        std: The standard deviation in that normalization, in the same form.
        pixel_range: The range of a pixel before it was normalized.
    """

    bounds: Tensor | None
    """The normalized values of black and white, (2, C, 1, 1), if ``clamp`` is set."""
    uses_clean_input_gradient = False
    """Whether it uses the objective only for the gradient at the clean images."""

    def __init__(
        self,
        *,
        clamp: bool = True,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        pixel_range: Sequence[float] = (0.0, 1.0),
    ) -> None:
        super().__init__()
        bounds = None
        if clamp:
            if mean is None or std is None:
                raise InputError(
                    f"{type(self).__name__} clamps to valid pixels, so it must know how the images "
                    "were normalized. Pass mean and std (0 and 1 if they were not), or clamp=False."
                )
            limits = torch.tensor(pixel_range, dtype=torch.float32).view(2, 1)
            bounds = ((limits - torch.tensor(mean)) / torch.tensor(std)).view(2, -1, 1, 1)
        self.register_buffer("bounds", bounds, persistent=False)

    def forward(self, images: Tensor, objective: Objective | None = None) -> Tensor:
        """Augment ``images``, (B, C, H, W). Random methods ignore ``objective``."""
        if images.ndim != 4 or not images.is_floating_point():
            raise InputError(
                f"Expected floating-point images of shape (B, C, H, W), but got {images.dtype} "
                f"of shape {tuple(images.shape)}."
            )
        clean = images.detach().to(torch.promote_types(images.dtype, torch.float32)).contiguous()
        return self.clamp_to_pixel_range(self.perturb(clean, objective), clean).to(images.dtype)

    def get_bounds(self) -> Tensor:
        """Return ``bounds``, for an augmenter that is defined in pixel units.

        Raises:
            InputError: ``clamp`` is false.
        """
        if self.bounds is None:
            raise InputError(
                f"{type(self).__name__} works in pixel units, so clamp must be True, got False."
            )
        return self.bounds

    def clamp_to_pixel_range(self, images: Tensor, clean: Tensor) -> Tensor:
        """Clamp ``images`` to ``pixel_range``, extended to each channel's range in ``clean``."""
        if self.bounds is None:
            return images
        low, high = self.bounds.to(clean)
        return images.clamp(
            torch.minimum(low, clean.amin((2, 3), keepdim=True)),
            torch.maximum(high, clean.amax((2, 3), keepdim=True)),
        )

    def perturb(self, images: Tensor, objective: Objective | None) -> Tensor:
        """Compute the augmented images, before clamping. Subclasses implement this."""
        raise NotImplementedError


class StyleAugmenter(Augmenter):
    """An augmenter that gives each channel a new mean and standard deviation."""

    @override
    def perturb(self, images: Tensor, objective: Objective | None) -> Tensor:
        mu, sigma = compute_style_statistics(images)
        content = (images - mu) / sigma
        mu, sigma = self.propose(mu, sigma, images=images, content=content, objective=objective)
        return torch.addcmul(mu, content, sigma)

    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        """Return the new ``mu`` and ``sigma``, each (B, C, 1, 1).

        ``context`` contains ``images``, their standardized ``content`` and the ``objective``.
        """
        raise NotImplementedError


def sample_derangement(count: int, device: torch.device) -> Tensor:
    """Sample a permutation of ``count`` images that has no fixed point.

    Raises:
        InputError: ``count`` is below 2.
    """
    if count < 2:
        raise InputError(
            "MixStyle and CrossStyle take a style from another image, so they need at least two, "
            f"got {count}. Increase train_dataloader.batch_size."
        )
    permutation = torch.randperm(count, device=device)
    return torch.empty_like(permutation).scatter_(0, permutation, permutation.roll(1))
