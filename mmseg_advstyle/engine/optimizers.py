"""Optimizer constructors: fused kernels, and a learning rate for each module."""

from typing import Any, override

import torch
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from torch import nn

from ..errors import InputError


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class FusedOptimWrapperConstructor(DefaultOptimWrapperConstructor):
    """MMEngine's constructor, which enables ``fused`` for SGD, Adam and AdamW where possible."""

    @override
    def __call__(self, model: nn.Module) -> OptimWrapper:
        config = self.optimizer_cfg
        if (
            config["type"] in ("SGD", "Adam", "AdamW")
            and not {"fused", "foreach", "dampening"} & config.keys()
            and next(model.parameters()).device.type in ("cpu", "cuda")
        ):
            self.optimizer_cfg: dict[str, Any] = {**config, "fused": True}
        wrapper = super().__call__(model)
        state = wrapper.optimizer.state
        for group in wrapper.optimizer.param_groups:
            if group.get("fused") and group.get("momentum") and not group.get("dampening"):
                # Fused SGD allocates its momentum uninitialized and fills it in its first step,
                # which loss scaling may skip. Zeros give the same first step.
                for parameter in group["params"]:
                    if parameter.requires_grad:
                        state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return wrapper


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class ModuleLROptimWrapperConstructor(FusedOptimWrapperConstructor):
    """Takes a learning rate factor for submodules: ``paramwise_cfg=dict(backbone=0.1)``.

    A key may be a dotted path, and the longest one that contains a parameter applies to it.

    It builds one parameter group for each factor. MMEngine's ``custom_keys`` builds one for each
    parameter, which prevents fused updates, and logs a warning for each frozen one.
    """

    @override
    def add_params(self, params: list[dict[str, Any]], module: nn.Module, **kwargs: object) -> None:
        names = dict(module.named_modules())
        if unknown_names := [name for name in self.paramwise_cfg if name not in names]:
            parent = unknown_names[0].rpartition(".")[0]
            siblings = [name for name in names if name and name.rpartition(".")[0] == parent]
            raise InputError(
                f"paramwise_cfg names {unknown_names[0]!r}, but the modules are "
                f"{', '.join(siblings or dict(module.named_children()))}. For MMEngine's keys, set "
                "constructor='FusedOptimWrapperConstructor'."
            )
        groups: dict[float, list[nn.Parameter]] = {}
        for name, parameter in module.named_parameters():
            if parameter.requires_grad:
                keys = [key for key in self.paramwise_cfg if name.startswith(f"{key}.")]
                factor = self.paramwise_cfg[max(keys, key=len)] if keys else 1.0
                groups.setdefault(factor, []).append(parameter)
        params += [dict(params=group, lr=self.base_lr * factor) for factor, group in groups.items()]


def match_state_layout(optimizer: torch.optim.Optimizer) -> None:
    """Give each state tensor its parameter's strides, since fused kernels pair them by offset."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            is_elementwise = torch.is_tensor(value) and value.shape == parameter.shape
            if is_elementwise and value.stride() != parameter.stride():
                state[name] = torch.empty_like(parameter).copy_(value)
