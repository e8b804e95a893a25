"""Low-rank adapters from PEFT for a frozen backbone, with SoMA's initialization."""

import copy
from collections.abc import Sequence
from typing import Any, Self, override

import torch
from torch import nn

from ...core.checkpoint import ADAPTER_KEY_MARKER
from ...core.environment import import_optional
from ...errors import InputError
from .pretrained import PretrainedBackbone

_BASE_LAYER_MARKER = ".base_layer."  # where PEFT moves the weights of a layer that it adapts
_INITIALIZATIONS = ("lora", "soma")


class AdaptableBackbone(PretrainedBackbone):
    """A backbone that can have adapters. In checkpoints, the adapted weights keep their names.

    Args:
        adapter_init: With ``lora``, the adapters start at zero. With ``soma``, each one takes over
            the smallest singular components of its layer's weight. Neither changes the output.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``.
    """

    training_only_arguments: tuple[str, ...] = (
        "rank",
        "target_modules",
        "first_block",
        "adapter_init",
    )

    def __init__(self, adapter_init: str, init_cfg: dict[str, Any] | None) -> None:
        super().__init__(init_cfg)
        if adapter_init not in _INITIALIZATIONS:
            raise InputError(
                f"{type(self).__name__}: adapter_init must be one of {_INITIALIZATIONS}, got "
                f"{adapter_init!r}."
            )
        self.adapter_init = adapter_init
        self.register_state_dict_post_hook(_convert_to_stored_keys)
        self.register_load_state_dict_pre_hook(_convert_from_stored_keys)

    def add_adapters(
        self, network: nn.Module, rank: int, target_modules: Sequence[str] | None, first_block: int
    ) -> None:
        """Add adapters to linear layers, and to ungrouped convolutions other than the stem.

        Args:
            network: A submodule: a timm network, or its list of blocks.
            rank: The rank of each adapter.
            target_modules: The last components of the layers' names, or ``None`` for all layers.
            first_block: Layers in blocks with a lower index get no adapter.
        """
        stem = next((m for m in self.modules() if isinstance(m, nn.Conv2d)), None)
        layer_names = []
        for name, layer in network.named_modules():
            if hasattr(layer, "qkv_bias_separate"):  # else timm bypasses the adapter of `qkv`
                layer.qkv_bias_separate = True
            block_index = next((int(part) for part in name.split(".") if part.isdigit()), 0)
            is_target = target_modules is None or name.rpartition(".")[2] in target_modules
            is_dense = isinstance(layer, nn.Linear | nn.Conv2d) and getattr(layer, "groups", 1) == 1
            if is_target and block_index >= first_block and is_dense and layer is not stem:
                layer_names.append(name)
        if not layer_names:
            raise InputError(
                f"{type(self).__name__}: target_modules={target_modules} and first_block="
                f"{first_block} select no layer for the adapters. Change them, or set rank=0."
            )
        peft = import_optional("peft", "An adapter")
        config = peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=layer_names)
        peft.inject_adapter_in_model(config, network)
        for layer in self._find_adapter_layers().values():
            layer.cast_input_dtype_enabled = False  # it would undo autocast, with a copy each way

    @override
    def init_weights(self) -> None:
        super().init_weights()
        if self.adapter_init == "soma":
            for layer in self._find_adapter_layers().values():
                _move_minor_components(layer)

    def _find_adapter_layers(self) -> dict[str, Any]:
        return {name: layer for name, layer in self.named_modules() if hasattr(layer, "base_layer")}

    def merge_adapters(self) -> Self:
        """Return an equivalent copy whose adapters are merged into the frozen weights."""
        result = copy.deepcopy(self)
        for name, layer in result._find_adapter_layers().items():
            layer.merge()
            result.set_submodule(name, layer.get_base_layer())
        return result


@torch.no_grad()
def _move_minor_components(layer: Any) -> None:
    """Move the smallest singular components of the weight of PEFT's ``layer`` into its adapter."""
    weight = layer.base_layer.weight
    down, up = layer.lora_A["default"].weight, layer.lora_B["default"].weight
    matrix = weight.flatten(1) + up.flatten(1) @ down.flatten(1)
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    count = min(len(down), len(values))
    roots = values[-count:].sqrt()
    up.zero_()
    up.flatten(1)[:, :count] = left[:, -count:] * roots
    down[:count] = (roots[:, None] * right[-count:]).view_as(down[:count])
    weight.copy_((matrix - up.flatten(1) @ down.flatten(1)).view_as(weight))


def _convert_to_stored_keys(
    _: nn.Module, state_dict: dict[str, Any], prefix: str, *args: object
) -> None:
    for key in [key for key in state_dict if key.startswith(prefix) and _BASE_LAYER_MARKER in key]:
        state_dict[key.replace(_BASE_LAYER_MARKER, ".")] = state_dict.pop(key)


def _convert_from_stored_keys(
    module: nn.Module, state_dict: dict[str, Any], prefix: str, *args: object
) -> None:
    """Restore PEFT's keys. If a checkpoint has no adapters, make the adapters' output zero."""
    has_adapters = any(key.startswith(prefix) and ADAPTER_KEY_MARKER in key for key in state_dict)
    for key, weight in module.named_parameters(prefix.removesuffix(".")):
        stored_key = key.replace(_BASE_LAYER_MARKER, ".")
        if stored_key in state_dict:
            state_dict[key] = state_dict.pop(stored_key)
        elif not has_adapters and ADAPTER_KEY_MARKER in key:
            state_dict[key] = weight.detach() * (f"{ADAPTER_KEY_MARKER}B" not in key)
