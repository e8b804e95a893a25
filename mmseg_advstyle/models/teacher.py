"""Copies of a network without its training-only modules, for prediction and as teachers."""

import copy
from collections.abc import Callable
from typing import Any, Self, override

import torch
from torch import Tensor, nn

from ..core.validation import check_range

TRAINING_ONLY_PREFIXES = ("augmenter.", "regularizers.")
"""Prefixes of the state-dict keys that the bare model lacks, and that prediction never needs."""


def copy_network(
    model: nn.Module, transform: Callable[[nn.Module], nn.Module] | None = None
) -> Any:
    """Copy the bare network in ``model``, without the wrapper, augmenter and regularizers.

    Args:
        model: A ``DGWrapper``, or any other module.
        transform: Maps each direct child to the module that replaces it in the copy. A child that
            it returns unchanged is shared with ``model``. By default, all children are copied.
    """
    network = getattr(model, "inner", model)
    children = dict(network.named_children())
    excluded_names = [name for name in children if f"{name}." in TRAINING_ONLY_PREFIXES]
    # `deepcopy` substitutes the entries of its memo for the objects with these ids.
    memo: dict[int, object] = {id(children.pop(name)): nn.Identity() for name in excluded_names}
    if transform is not None:
        memo |= {id(child): transform(child) for child in children.values()}
    result = copy.deepcopy(network, memo)
    for name in excluded_names:
        delattr(result, name)
    return result


def _replace_key_prefix(state_dict: dict[str, Tensor], old_prefix: str, new_prefix: str) -> None:
    for key in [key for key in state_dict if key.startswith(old_prefix)]:
        state_dict[new_prefix + key.removeprefix(old_prefix)] = state_dict.pop(key)


def _flatten_keys(_: nn.Module, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
    _replace_key_prefix(state_dict, f"{prefix}network.", prefix)


def _nest_keys(_: nn.Module, state_dict: dict[str, Tensor], prefix: str, *args: object) -> None:
    _replace_key_prefix(state_dict, prefix, f"{prefix}network.")


class Teacher[Network: nn.Module](nn.Module):
    """A copy of a network that stays in eval mode and receives no gradient.

    Its state-dict keys are those of the network.

    Args:
        student: The network to copy; see :func:`copy_network`.
        momentum: The student's weight in each :meth:`update_weights`, as in MMEngine's EMA. With
            0, the teacher is frozen.

    Attributes:
        network: The copy.
    """

    def __init__(self, student: Network, momentum: float = 0.0) -> None:
        super().__init__()
        check_range("Teacher", "momentum", momentum, 0, 1)
        self.momentum = momentum
        self.network: Network = copy_network(student).requires_grad_(False)
        self.network.eval()
        self.register_state_dict_post_hook(_flatten_keys)
        self.register_load_state_dict_pre_hook(_nest_keys)

    @override
    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    @torch.no_grad()
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Run the network without recording gradients."""
        return self.network(*args, **kwargs)

    @torch.no_grad()
    def update_weights(self, student: Network) -> None:
        """Move the parameters toward those of ``student`` by ``momentum``, and copy its buffers.

        The student's frozen parameters are skipped, unless ``momentum`` is 1.
        """
        if not self.momentum:
            return
        parameters, buffers = dict(student.named_parameters()), dict(student.named_buffers())
        for name, parameter in self.network.named_parameters():
            if parameters[name].requires_grad or self.momentum == 1:
                parameter.lerp_(parameters[name], self.momentum)
        for name, buffer in self.network.named_buffers():
            buffer.copy_(buffers[name])
