"""A first convolution whose image gradient is faster than PyTorch's on a CPU without autocast."""

from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.device import is_eager_fp32_cpu

_KERNEL_SIZE = 5


class RowConv(nn.Conv2d):
    """A 5 x 5 convolution for inputs with few channels, such as images.

    PyTorch's input gradient then leaves most of a SIMD register empty, so this layer rearranges
    the kernel's columns into channels.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, _KERNEL_SIZE)

    @override
    def forward(self, input: Tensor) -> Tensor:
        if not (input.requires_grad and is_eager_fp32_cpu(input)):
            return super().forward(input)
        width = input.shape[3] - _KERNEL_SIZE + 1
        columns = torch.cat([input[..., start : start + width] for start in range(_KERNEL_SIZE)], 1)
        # Built channels-last: at a width of 1, `contiguous` would leave ambiguous strides.
        kernel = self.weight.permute(0, 2, 3, 1).reshape(self.out_channels, _KERNEL_SIZE, 1, -1)
        kernel = kernel.permute(0, 3, 1, 2)
        return F.conv2d(columns.contiguous(memory_format=torch.channels_last), kernel, self.bias)
