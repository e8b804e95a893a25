"""Inference in tiles of rows, so that a large image's intermediate feature maps stay small."""

import math
from collections.abc import Callable, Sequence
from typing import override

import torch
from mmcv.cnn import ConvModule
from mmseg.models.backbones.resnet import BasicBlock, Bottleneck
from mmseg.models.utils import InvertedResidual
from torch import Tensor, nn

# Output pixels of a tile. On a GPU, a 2048 x 1024 image at stride 4 is a single tile.
_CPU_TILE_PIXELS, _GPU_TILE_PIXELS = 2**16, 2**17
_WINDOW_LAYERS = (nn.Conv2d, nn.MaxPool2d)
# Modules that mix no pixels, except through their submodules.
_POINTWISE_LAYERS = (nn.Identity, nn.ReLU, nn.ReLU6, nn.Sequential)
_BLOCKS = (ConvModule, BasicBlock, Bottleneck, InvertedResidual)


def apply_in_row_tiles(
    compute_rows: Callable[[slice], Tensor], features: Tensor, halo_size: int, stride: int = 1
) -> Tensor:
    """Apply a spatially local function to ``features``, (B, C, H, W), one tile at a time.

    Args:
        compute_rows: Returns the output for a range of input rows.
        features: The input, which determines the ranges.
        halo_size: How many input rows an output depends on, above and below its center.
        stride: The number of input rows for each output row.
    """
    height, width = features.shape[2:]
    margin, row_count = math.ceil(halo_size / stride), math.ceil(height / stride)
    tile_pixels = _CPU_TILE_PIXELS if features.is_cpu else _GPU_TILE_PIXELS
    tile_rows = max(tile_pixels * stride // width, 8 * margin, 1)
    if row_count <= tile_rows:
        return compute_rows(slice(0, height))
    for start in range(0, row_count, tile_rows):
        first_row = max(start - margin, 0)
        tile = compute_rows(
            slice(first_row * stride, min((start + tile_rows + margin) * stride, height))
        )
        if not start:
            memory_format = torch.contiguous_format if tile.is_contiguous() else torch.channels_last
            shape = *tile.shape[:2], row_count, tile.shape[3]
            result = torch.empty(
                shape, dtype=tile.dtype, device=tile.device, memory_format=memory_format
            )
        result[:, :, start : start + tile_rows] = tile[:, :, start - first_row :][:, :, :tile_rows]
    return result


def split_into_stages(
    stem: Sequence[nn.Module], layers: Sequence[nn.Module], out_indices: Sequence[int]
) -> list[nn.Module]:
    """Group ``stem`` and ``layers`` into stages that end at the layers in ``out_indices``."""
    stops = [len(stem) + index + 1 for index in range(len(layers)) if index in out_indices]
    modules = [*stem, *layers]
    return [nn.Sequential(*modules[start:stop]) for start, stop in zip([0, *stops], stops)]


class RowTiledStage(nn.Module):
    """Runs a stage of a residual network in row tiles, if all its layers are spatially local.

    Args:
        stage: Stock residual blocks, with batch norm fused into the convolutions.
    """

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        self.stage, self.halo_size, self.stride = stage, 0, 1
        local_types = _WINDOW_LAYERS + _POINTWISE_LAYERS + _BLOCKS
        self.is_local = all(isinstance(layer, local_types) for layer in stage.modules())
        # A shortcut is parallel to its block's convolutions, and repeats their stride.
        shortcuts = filter(None, (getattr(block, "downsample", None) for block in stage.modules()))
        shortcut_layers = {layer for shortcut in shortcuts for layer in shortcut.modules()}
        for layer in stage.modules():
            if isinstance(layer, _WINDOW_LAYERS) and layer not in shortcut_layers:
                self.halo_size += self.stride * _get_height(layer.padding)  # windows are centered
                self.stride *= _get_height(layer.stride)

    @override
    def forward(self, features: Tensor) -> Tensor:
        if not self.is_local:
            return self.stage(features)
        return apply_in_row_tiles(
            lambda rows: self.stage(features[:, :, rows]), features, self.halo_size, self.stride
        )


def _get_height(size: int | Sequence[int] | str) -> int:
    return size if isinstance(size, int) else int(size[0])
