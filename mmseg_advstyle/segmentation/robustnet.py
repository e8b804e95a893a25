"""Converting the state dicts of RobustNet's DeepLabV3+."""

import re
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ..core.checkpoint import find_state_dict_mismatches, format_mismatches
from ..errors import InputError
from ..models.backbones.mobilenet_v2 import DGMobileNetV2
from ..models.teacher import TRAINING_ONLY_PREFIXES

# RobustNet's (convolution, norm) pairs, and the module that contains both here.
_BLOCKS = {
    ("aspp.img_conv.0", "aspp.img_conv.1"): "decode_head.image_pool",
    **{(f"aspp.features.{n}.0", f"aspp.features.{n}.1"): f"decode_head.aspp.{n}" for n in range(4)},
    ("bot_aspp.0", "bot_aspp.1"): "decode_head.project",
    ("bot_fine.0", "bot_fine.1"): "decode_head.project_low",
    ("final1.0", "final1.1"): "decode_head.decoder.0",
    ("final1.3", "final1.4"): "decode_head.decoder.1",
    ("dsn.0", "dsn.1"): "auxiliary_head.conv",
}
_LAYERS = {
    **{
        source_name: f"{target_name}.{kind}"
        for pair, target_name in _BLOCKS.items()
        for source_name, kind in zip(pair, ("conv", "bn"))
    },
    "final2.0": "decode_head.conv_seg",
    "dsn.4": "auxiliary_head.conv_seg",
    "layer0.0": "backbone.conv1",
    "layer0.1": "backbone.bn1",
}
# torchvision's first block in each of RobustNet's layers.
_MOBILENET_START_INDICES = (0, 2, 7, 11, 18)


def _convert_key(key: str, backbone: nn.Module) -> str:
    layer, _, parameter_name = key.rpartition(".")
    match = re.fullmatch(r"layer([0-4])\.(\d+)\.(.+)", key)
    if match and isinstance(backbone, DGMobileNetV2):
        block = _MOBILENET_START_INDICES[int(match[1])] + int(match[2])
        if "instance_norm_layer" in key:
            norms = dict(zip((1, 6, 10), backbone.style_norm_names))
            return f"backbone.{norms[block]}.{parameter_name}" if block in norms else key
        return "backbone." + backbone.map_pretrained_key(f"features.{block}.{match[3]}")
    if layer in _LAYERS:
        return f"{_LAYERS[layer]}.{parameter_name}"
    return "backbone." + key.replace("instance_norm_layer", "style_norm") if match else key


def map_robustnet_keys(
    state_dict: Mapping[str, Tensor], model: nn.Module, checkpoint: str | Path
) -> dict[str, str]:
    """Return the key in ``model`` of each key in ``state_dict``, which ``checkpoint`` contains.

    Raises:
        InputError: A key is missing or unexpected, or a shape differs.
    """
    if "layer0.6.weight" in state_dict:
        raise InputError(
            f"{checkpoint} is RobustNet's ResNet-101 with the deep stem, which is not supported. "
            "Import a ResNet-50, a MobileNetV2, or a ResNet-101 with the 7x7 stem."
        )
    keys = {key: _convert_key(key, model.get_submodule("backbone")) for key in state_dict}
    converted = {keys[key]: value for key, value in state_dict.items()}
    mismatches = {
        key: reason
        for key, reason in find_state_dict_mismatches(model, converted).items()
        if not key.startswith(TRAINING_ONLY_PREFIXES)
    }
    if mismatches:
        variant = "a plain model"
        if any("instance_norm_layer" in key for key in state_dict):
            variant = "an IBN model"
        elif "layer0.0.weight" in state_dict and "layer0.1.weight" not in state_dict:
            variant = "an ISW model"
        raise InputError(
            f"{checkpoint} does not match the config:\n{format_mismatches(mismatches)}\n"
            f"If it is RobustNet's, its keys are those of {variant}. Give that config."
        )
    return keys
