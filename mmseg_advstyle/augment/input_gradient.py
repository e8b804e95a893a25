"""The gradient of each image's loss with respect to that image."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..errors import InputError
from .base import Objective

# The optimizer's loss scaling does not apply here, and the gradient of one pixel of a large
# image underflows in float16. Scaling by a power of two is exact in the other formats.
_LOSS_SCALE = 1024.0


@contextmanager
def probing(model: nn.Module) -> Iterator[None]:
    """Put ``model`` in eval mode with frozen weights, and restore each module's flags on exit.

    ``model.train()`` would also set the ``training`` flag of modules that the user froze.
    MMSegmentation's ``with_cp`` is disabled too, since it does not support ``autograd.grad``.
    """
    modules = list(model.modules())
    flags = [
        (module, name)
        for module in modules
        for name in ("training", "with_cp")
        if vars(module).get(name)
    ]
    parameters = [
        parameter
        for module in modules
        for parameter in module.parameters(recurse=False)
        if parameter.requires_grad
    ]

    def set_flags(value: bool) -> None:
        for module, name in flags:
            vars(module)[name] = value
        for parameter in parameters:
            parameter.requires_grad_(value)

    set_flags(False)
    try:
        yield
    finally:
        set_flags(True)


def compute_input_gradient(images: Tensor, objective: Objective | None) -> Tensor:
    """Compute the gradient of each image's loss with respect to that image.

    No parameter accumulates a gradient. An image whose gradient overflows gets zeros.

    Raises:
        InputError: ``objective`` is ``None``, or does not return one loss for each image.
    """
    if objective is None:
        raise InputError("An adversarial augmenter needs an objective, got objective=None.")
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        losses = objective(images)
        if losses.shape != images.shape[:1]:
            raise InputError(
                f"The objective must return one loss for each image, shape ({len(images)},), but "
                f"returned shape {tuple(losses.shape)}. A mean over the batch would tie the step "
                "to the batch size: use reduction='none' and average within each image."
            )
        (gradient,) = torch.autograd.grad(losses.to(images.dtype).sum() * _LOSS_SCALE, images)
    gradient = gradient.contiguous()
    is_finite = gradient.sum((1, 2, 3), keepdim=True).isfinite()
    return torch.where(is_finite, gradient / _LOSS_SCALE, 0.0)
