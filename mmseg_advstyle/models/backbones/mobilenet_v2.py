"""MMSegmentation's MobileNetV2, with the last convolution and RobustNet's style normalization."""

import re
from collections.abc import Sequence
from typing import Any, override

from mmcv.cnn import ConvModule
from mmseg.models.backbones import MobileNetV2
from mmseg.registry import MODELS
from torch import Tensor, nn

from ..row_tiling import split_into_stages
from .pretrained import PretrainedBackbone

# The stage and index of torchvision's blocks 1 to 17.
_BLOCK_NAMES = [
    f"layer{stage}.{block}"
    for stage, (_, _, count) in enumerate(MobileNetV2.arch_settings, 1)
    for block in range(count)
]
_TIMM_LAYER_NAMES = {
    "conv_stem": "conv1.conv",
    "bn1": "conv1.bn",
    "conv_head": "conv2.conv",
    "bn2": "conv2.bn",
}


@MODELS.register_module()
class DGMobileNetV2(PretrainedBackbone, MobileNetV2):
    """MobileNetV2 at stride 16. Returns the feature maps of 32 (stride 8), 320 and 1280 channels.

    Args:
        style_norm: The config of a layer that follows the stages of 16, 32 and 64 channels.
        in_channels: The number of bands.
        strides: The stride of each stage.
        dilations: The dilation of each stage.
        out_indices: The stages whose outputs are returned, before that of the last convolution.
        **kwargs: See MMSegmentation's ``MobileNetV2``.
    """

    def __init__(
        self,
        style_norm: dict[str, Any] | None = None,
        *,
        in_channels: int = 3,
        strides: Sequence[int] = (1, 2, 2, 2, 1, 1, 1),
        dilations: Sequence[int] = (1, 1, 1, 1, 1, 2, 1),
        out_indices: Sequence[int] = (2, 6),
        **kwargs: Any,
    ) -> None:
        super().__init__(strides=strides, dilations=dilations, out_indices=out_indices, **kwargs)
        if in_channels != 3:
            stem = self.conv1.conv
            self.conv1.conv = nn.Conv2d(in_channels, stem.out_channels, 3, 2, 1, bias=False)
        self.conv2 = ConvModule(
            self.in_channels, 1280, 1, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg
        )
        if style_norm is not None:
            for name in ("layer1", "layer3", "layer4"):
                stage = getattr(self, name)
                channels = stage[-1].conv[-1].out_channels
                stage.add_module(
                    "style_norm", MODELS.build(dict(style_norm, num_features=channels))
                )
                self.style_norm_names += (f"{name}.style_norm",)

    @override
    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = super().forward(images)
        return (*features, self.conv2(features[-1]))

    def list_stages(self) -> list[nn.Module]:
        """List the sequential stages, each of which produces one output of the backbone."""
        layers = [getattr(self, name) for name in self.layers]
        return [*split_into_stages([self.conv1], layers, self.out_indices), self.conv2]

    @override
    def map_pretrained_key(self, key: str) -> str:
        if match := re.fullmatch(r"features\.(\d+)\.(?:conv\.)?([\d.]+)\.(\w+)", key):
            return f"{_map_torchvision_layer(int(match[1]), match[2])}.{match[3]}"
        if match := re.fullmatch(r"blocks\.(\d)\.(\d)\.(\w+)\.(\w+)", key):
            stage, layer = int(match[1]), match[3]
            if layer.startswith("bn"):
                name = f"{int(layer[2]) - 1}.bn"
            else:
                order = ("conv_pw", "conv_dw", "conv_pwl") if stage else ("conv_dw", "conv_pw")
                name = f"{order.index(layer)}.conv"
            return f"layer{stage + 1}.{match[2]}.conv.{name}.{match[4]}"
        layer, _, suffix = key.partition(".")
        return f"{_TIMM_LAYER_NAMES[layer]}.{suffix}" if layer in _TIMM_LAYER_NAMES else key


def _map_torchvision_layer(block: int, path: str) -> str:
    layer_types = ("conv", "bn")
    if block in (0, 18):
        return f"{'conv2' if block else 'conv1'}.{layer_types[int(path)]}"
    if "." in path:  # a convolution and its norm, nested with their activation
        group_index, type_index = map(int, path.split("."))
    else:  # the projection and its norm, which follow one or two such groups
        group_index = 1 if block == 1 else 2
        type_index = int(path) - group_index
    return f"{_BLOCK_NAMES[block - 1]}.conv.{group_index}.{layer_types[type_index]}"
