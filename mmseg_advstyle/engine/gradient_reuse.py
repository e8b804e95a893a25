"""Reuse of the clean images' backward pass, for models whose train and eval modes are equal."""

from collections.abc import Callable, Sequence
from typing import Any, override

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ..augment import Augmenter, probing
from ..augment.base import Objective


@torch.no_grad()
def is_mode_invariant(model: nn.Module, run: Callable[[], Tensor]) -> bool:
    """Return whether ``run`` is deterministic, changes no buffer, and is the same in eval mode.

    Layer types do not determine this: any ``forward`` may read ``training``, and dropout may have
    a rate of zero. The model and the random generators are left unchanged.
    """
    if any(isinstance(layer, _BatchNorm) and layer.training for layer in model.modules()):
        return False  # without calling `run`, in which batch norm would reject a single image
    device = next(model.parameters()).device
    gpus = [device] if device.type == "cuda" else []

    def get_state() -> list[Tensor]:
        return [*model.buffers(), torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]

    def run_uncached() -> Tensor:
        # Autocast would cache this pass's weight casts, which have no gradient, for the next one.
        is_enabled = torch.is_autocast_enabled(device.type)
        with torch.autocast(device.type, enabled=is_enabled, cache_enabled=False):
            return run()

    initial_state = [value.clone() for value in get_state()]
    with torch.random.fork_rng(gpus):
        train_output = run_uncached()
        is_state_unchanged = all(map(torch.equal, initial_state, get_state()))
    for buffer, initial_value in zip(model.buffers(), initial_state):
        buffer.copy_(initial_value)
    with probing(model):
        return is_state_unchanged and torch.equal(train_output, run_uncached())


class _PrecomputedGradients(torch.autograd.Function):
    """A loss whose gradients are known, and reach the parameters in the regular backward pass."""

    @staticmethod
    @override
    def forward(ctx: Any, loss: Tensor, gradients: Sequence[Tensor], *weights: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    @override
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        gradients, ctx.gradients = ctx.gradients, None  # so that autograd need not copy them
        return None, None, *(gradient * scale for gradient in gradients)


def compute_loss_and_input_gradient(
    loss: Tensor, images: Tensor, model: nn.Module
) -> tuple[Tensor, Tensor]:
    """Return ``loss``, which can still train ``model``, and its gradient for ``images``.

    One backward pass gives both. Gradient accumulation and distributed training are unaffected.
    """
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    input_gradient, *gradients = torch.autograd.grad(loss, [images, *weights], allow_unused=True)
    used_pairs = [pair for pair in zip(weights, gradients) if pair[1] is not None]
    weights, gradients = (list(column) for column in zip(*used_pairs))
    return _PrecomputedGradients.apply(loss.detach(), gradients, *weights), input_gradient


def compute_losses_with_reused_gradient(
    model: nn.Module,
    augmenter: Augmenter,
    objective: Objective,
    images: Tensor,
    image_weights: Tensor,
    loss_key: str,
) -> tuple[dict[str, Tensor], Tensor]:
    """Run the step with two forward and backward passes over ``images`` instead of three.

    Args:
        model: The model that ``objective`` runs.
        augmenter: An augmenter with ``uses_clean_input_gradient``.
        objective: Computes each image's loss.
        images: The clean images, (B, C, H, W).
        image_weights: The weight of each image's loss in the mean, (B,).
        loss_key: The name of the mean loss over the clean and the augmented images.

    Returns:
        The losses, and the augmented images.
    """
    images, weights = images.detach().requires_grad_(), image_weights.to(images.dtype)
    clean_loss = (objective(images) * weights).sum()
    clean_loss, gradient = compute_loss_and_input_gradient(clean_loss, images, model)
    gradient = gradient / weights.clamp(min=1e-30).view(-1, 1, 1, 1)
    # A linear objective with the gradient of each image's unweighted loss.
    augmented = augmenter(images, lambda batch: (batch * gradient).sum((1, 2, 3)))
    augmented_loss = (objective(augmented) * weights).sum()
    logged_values = dict(clean_ce=clean_loss.detach(), adv_ce=augmented_loss.detach())
    return {loss_key: (clean_loss + augmented_loss) / 2, **logged_values}, augmented
