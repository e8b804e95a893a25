"""The auxiliary head of RobustNet's DeepLabV3+."""

import warnings
from collections.abc import Sequence
from typing import Any, override

from mmseg.registry import MODELS
from torch import Tensor

from ...ops.geometry import resize_labels
from .base import CrossEntropyHead


@MODELS.register_module()
class DeepSupervisionHead(CrossEntropyHead):
    """One convolution block, whose loss is computed against downsampled labels.

    Args:
        channels: The width of the block.
        loss_weight: The weight of the loss.
        **kwargs: See :class:`CrossEntropyHead`.
    """

    def __init__(self, *, channels: int = 512, loss_weight: float = 0.4, **kwargs: Any) -> None:
        super().__init__(channels=channels, loss_weight=loss_weight, **kwargs)
        with warnings.catch_warnings():  # RobustNet's checkpoints have the redundant bias
            warnings.filterwarnings("ignore", "Unnecessary conv bias")
            self.conv = self.build_conv_block(self.in_channels, channels, 3, bias=True)

    @override
    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.cls_seg(self.conv(self._transform_inputs(inputs)))

    @override
    def select_loss_labels(self, labels: Tensor, logits: Tensor) -> Tensor:
        return resize_labels(labels, logits.shape[2:])
