"""A lightweight decoder for the patch tokens of a vision transformer."""

from collections.abc import Sequence
from typing import Any, override

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from .base import CrossEntropyHead


@MODELS.register_module()
class TokenHead(CrossEntropyHead):
    """Predicts a grid of logits for each patch token, with one hidden layer.

    It computes the same in train and eval mode, so AdvStyle needs no separate input-gradient pass.

    Args:
        in_channels: The channel counts of the backbone's feature maps, which have one size.
        channels: The hidden width of each cell.
        cells: The upscale factor: each patch predicts ``cells`` x ``cells`` logits.
        dropout_ratio: The dropout probability before the classifier.
        **kwargs: See :class:`CrossEntropyHead`. ``in_index`` selects the feature maps.
    """

    def __init__(
        self,
        *,
        in_channels: Sequence[int],
        channels: int = 128,
        cells: int = 2,
        dropout_ratio: float = 0.0,
        **kwargs: Any,
    ) -> None:
        kwargs.update(input_transform="multiple_select", dropout_ratio=dropout_ratio)
        super().__init__(in_channels=in_channels, channels=channels, align_corners=False, **kwargs)
        self.cells = cells
        self.expand = nn.Conv2d(sum(in_channels), channels * cells**2, 1)

    @override
    def init_weights(self) -> None:
        # All cells start with the same small weights, so a patch's prediction starts uniform.
        weight = self.expand.weight.new_empty(self.channels, *self.expand.weight.shape[1:])
        weight.normal_(std=0.5 * self.expand.in_channels**-0.5)
        self.expand.weight.data.copy_(weight.repeat_interleave(self.cells**2, 0))
        nn.init.normal_(self.conv_seg.weight, std=0.01)
        for bias in (self.expand.bias, self.conv_seg.bias):
            assert bias is not None
            nn.init.zeros_(bias)

    @override
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        hidden = F.gelu(self.expand(torch.cat(self._transform_inputs(inputs), 1)))
        return self.cls_seg(F.pixel_shuffle(hidden, self.cells))
