"""The layers of the variational prototyping encoder (Kim et al., CVPR 2019)."""

from collections.abc import Sequence
from typing import override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import InputError

_PADDINGS = dict(replicate=nn.ReplicationPad2d, zeros=nn.ZeroPad2d)


def warp(images: Tensor, theta: Tensor, padding: str = "zeros") -> Tensor:
    """Sample each image through its 2x3 affine matrix, in float32."""
    with torch.autocast(images.device.type, enabled=False):
        grid = F.affine_grid(theta.float(), list(images.shape), align_corners=True)
        return F.grid_sample(images.float(), grid, padding_mode=padding, align_corners=True)


class SpatialTransformer(nn.Module):
    """Predicts an affine map of its input and applies it. It starts as the identity."""

    def __init__(self, channels: int, size: int, widths: Sequence[int]) -> None:
        super().__init__()
        first_width, second_width, hidden_width = widths
        matrix = nn.Linear(hidden_width, 6)
        nn.init.zeros_(matrix.weight)
        matrix.bias.data = torch.eye(2, 3).flatten()
        self.locate = nn.Sequential(
            nn.MaxPool2d(2),
            *(nn.Conv2d(channels, first_width, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(first_width, second_width, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(second_width * (size // 8) ** 2, hidden_width), nn.ReLU()),
        )
        self.matrix = matrix

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.locate(inputs)
        with torch.autocast(inputs.device.type, enabled=False):  # bf16 would round to half pixels
            theta = self.matrix(hidden.float()).view(-1, 2, 3)
        return warp(inputs, theta).contiguous(memory_format=torch.channels_last)


class DoublingConv(nn.Conv2d):
    """A 3x3 convolution of its input at twice the size, with each pixel repeated.

    Taps that read one pixel are summed first, which leaves 4/9 of the arithmetic. The input
    must already be padded by one pixel.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3)

    @override
    def forward(self, padded: Tensor) -> Tensor:
        summed = F.avg_pool2d(F.pad(self.weight, (1, 1, 1, 1)), 2, 1, divisor_override=1)
        return F.conv_transpose2d(padded, summed.flip(2, 3).transpose(0, 1), self.bias, 2, 3)


def _build_block(conv: nn.Conv2d, eps: float = 1e-5) -> list[nn.Module]:
    return [conv, nn.BatchNorm2d(conv.out_channels, eps), nn.LeakyReLU(0.2, inplace=True)]


def build_encoder(
    size: int,
    channels: Sequence[int],
    kernels: Sequence[int],
    transformers: Sequence[Sequence[int] | None],
    extra_convs: Sequence[int],
) -> nn.Sequential:
    """Build three stages that each halve the size, followed by flattening."""
    layers: list[nn.Module] = []
    transformer_widths = (transformers[0], None, transformers[1])
    for stage, (in_channels, out_channels) in enumerate(zip((3, *channels), channels)):
        if widths := transformer_widths[stage]:
            layers.append(SpatialTransformer(in_channels, size >> stage, widths))
        layers += _build_block(
            nn.Conv2d(in_channels, out_channels, kernels[stage], 2, (kernels[stage] - 1) // 2)
        )
        for _ in range(extra_convs[stage]):
            layers += _build_block(nn.Conv2d(out_channels, out_channels, 3, padding=1))
    return nn.Sequential(*layers, nn.Flatten())


def build_decoder(
    size: int, channels: Sequence[int], latent_dim: int, padding: str
) -> nn.Sequential:
    """Build the layers from an embedding to image logits. ``channels`` run from coarse to fine."""
    if padding not in _PADDINGS:
        raise InputError(f"decoder_padding must be {' or '.join(_PADDINGS)}, not {padding!r}.")
    shape = (channels[0], size // 8, size // 8)
    layers = [
        nn.Linear(latent_dim, shape[0] * shape[1] * shape[2]),
        nn.ReLU(),
        nn.Unflatten(1, shape),
    ]
    for stage, (in_channels, out_channels) in enumerate(zip(channels, (*channels[1:], 3))):
        conv = DoublingConv(in_channels, out_channels)
        layers += [_PADDINGS[padding](1), *(_build_block(conv, 1e-3) if stage < 2 else [conv])]
    return nn.Sequential(*layers)
