"""A decode head for edge devices."""

from collections.abc import Sequence
from typing import Any, override

import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from .base import CrossEntropyHead


@MODELS.register_module()
class LightFPNHead(CrossEntropyHead):
    """Adds the feature maps from the deepest to the shallowest, with a 3x3 convolution at each.

    It consists of convolutions, ReLU, additions and resizing, which int8 runtimes implement.

    Args:
        in_channels: The channel counts of the feature maps, from the shallowest to the deepest.
        channels: The width at each feature map, in the same order.
        dropout_ratio: The dropout probability before the classifier.
        **kwargs: See :class:`CrossEntropyHead`. ``in_index`` selects the feature maps.
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int],
        channels: Sequence[int],
        dropout_ratio: float = 0.0,
        **kwargs: Any,
    ) -> None:
        kwargs.update(input_transform="multiple_select", dropout_ratio=dropout_ratio)
        kwargs.setdefault("in_index", tuple(range(len(in_channels))))
        super().__init__(
            in_channels=in_channels, channels=channels[0], align_corners=False, **kwargs
        )
        self.laterals = nn.ModuleList(
            self.build_conv_block(count, width, 1)
            for count, width in zip(in_channels, channels, strict=True)
        )
        # Each block outputs the width of the next shallower level.
        self.blocks = nn.ModuleList(
            self.build_conv_block(width, channels[max(level - 1, 0)], 3)
            for level, width in enumerate(channels)
        )

    @override
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        context = None
        for level, features in reversed(list(enumerate(self._transform_inputs(inputs)))):
            features = self.laterals[level](features)
            if context is not None:
                features = features + F.interpolate(context, features.shape[2:], mode="bilinear")
            context = self.blocks[level](features)
        return self.cls_seg(context)
