"""The network of the Digits benchmark."""

from typing import override

import torch.nn.functional as F
from mmengine.model import BaseModule
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from ..models.convolutions.row_conv import RowConv


@MODELS.register_module()
class DigitsNet(BaseModule):
    """Two convolutions and two linear layers: 32 x 32 images to an embedding of 1,024.

    Args:
        tuned: Use :class:`RowConv`, which has the same weights and a faster gradient on a CPU.
    """

    training_only_arguments = ("tuned",)

    def __init__(self, tuned: bool = True) -> None:
        super().__init__()
        self.conv1 = RowConv(3, 64) if tuned else nn.Conv2d(3, 64, 5)
        self.conv2 = nn.Conv2d(64, 128, 5)
        self.fc1, self.fc2 = nn.Linear(128 * 5 * 5, 1024), nn.Linear(1024, 1024)

    @override
    def forward(self, images: Tensor) -> tuple[Tensor]:
        # ReLU and max-pooling commute, and in this order ReLU processes a quarter of the values.
        features = F.max_pool2d(self.conv1(images), 2).relu()
        features = F.max_pool2d(self.conv2(features), 2).relu()
        return (self.fc2(self.fc1(features.flatten(1)).relu()).relu(),)
