"""A copy of a segmentor that is optimized for inference."""

import copy
from typing import Any

from mmcv.cnn import fuse_conv_bn
from mmseg.models.segmentors import BaseSegmentor, EncoderDecoder
from torch import Tensor, nn

from ..engine.wrapper import DGWrapper
from ..models.backbones.adapters import AdaptableBackbone
from ..models.backbones.mobilenet_v2 import DGMobileNetV2
from ..models.backbones.resnet import DGResNet
from ..models.row_tiling import RowTiledStage
from ..models.teacher import copy_network
from .heads.deeplabv3plus import DeepLabV3PlusHead
from .heads.light_fpn import LightFPNHead


def build_inference_network(model: DGWrapper) -> BaseSegmentor:
    """Return the unwrapped segmentor with fused layers and a row-tiled backbone, where exact.

    ``model`` is not modified.
    """
    network = copy_network(model, _fuse_for_inference)
    # Exact types, because tiling bypasses their `forward`, which a subclass may override.
    if type(network) is not EncoderDecoder or network.with_neck:
        return network
    backbone, head = network.backbone, network.decode_head
    is_supported = type(backbone) in (DGResNet, DGMobileNetV2) and type(head) is DeepLabV3PlusHead
    if is_supported and _is_fusable(backbone) and _is_fusable(head):
        network.backbone = _RowTiledBackbone(backbone, head).eval()
    return network


def _is_fusable(module: Any) -> bool:
    """Return whether each batch norm in ``module`` follows the convolution declared before it."""
    return (
        isinstance(module, (DGResNet, DGMobileNetV2, DeepLabV3PlusHead, LightFPNHead))
        and module.conv_cfg is None
        and not getattr(module, "plugins", None)
    )


def _fuse_for_inference(module: nn.Module) -> nn.Module:
    """Return a copy with adapters or batch norm fused into the weights, or else ``module``."""
    if isinstance(module, AdaptableBackbone):
        return module.merge_adapters()
    return fuse_conv_bn(copy.deepcopy(module)) if _is_fusable(module) else module


class _RowTiledBackbone(nn.Module):
    """Runs ``backbone`` in row tiles, and keeps only the two feature maps that ``head`` reads.

    It moves ``project_low`` out of ``head``, so that the largest feature map is freed early.
    """

    def __init__(self, backbone: DGResNet | DGMobileNetV2, head: DeepLabV3PlusHead) -> None:
        super().__init__()
        self.stages = nn.ModuleList(map(RowTiledStage, backbone.list_stages()))
        self.shallow_index, self.deep_index = (index % len(self.stages) for index in head.in_index)
        self.project_low, head.project_low = head.project_low, nn.Identity()
        head.in_index = (0, 1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        for index, stage in enumerate(self.stages):
            features = stage(features)
            if index == self.shallow_index:
                shallow = self.project_low(features)
            if index == self.deep_index:
                deep = features
        return shallow, deep
