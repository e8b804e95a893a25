"""Convolution by Winograd's algorithm, for CPUs that compute in fp32.

A tile of m x m outputs takes (m + k - 1)² products instead of m² k², and they form large matrix
products. See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (CVPR 2016). The
error in fp32 is about 1e-5 of the output's standard deviation.
"""

import math
from functools import cache, lru_cache
from typing import Any, NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...core.device import is_eager_fp32_cpu

_MAX_PATCH_SIZE = 9  # input pixels of a tile on one axis; more would raise the rounding error
# A chunk should stay in the cache, and be large enough for an efficient matrix product.
_CHUNK_ELEMENTS, _MIN_CHUNK_TILES = 2**20, 128
# The cost of transforming one value, in multiply-adds, as measured on one core with AVX2.
_FEATURE_COST, _WEIGHT_COST = 60, 100


class WinogradConv2d(nn.Conv2d):
    """An ``nn.Conv2d`` that uses Winograd's algorithm on a CPU in fp32, where that is faster."""

    @override
    def forward(self, input: Tensor) -> Tensor:
        return apply_convolution(self, input, self.weight)


def convert_to_winograd(model: nn.Module) -> None:
    """Replace each eligible ``nn.Conv2d`` below ``model`` with a :class:`WinogradConv2d`.

    The replacement shares the layer's parameters and hooks, and preserves the RNG state.
    """
    for name, layer in list(model.named_modules(remove_duplicate=False)):
        if name and type(layer) is nn.Conv2d and _is_eligible(layer):
            replacement = WinogradConv2d.__new__(WinogradConv2d)
            replacement.__setstate__(layer.__getstate__())
            model.set_submodule(name, replacement)


def _is_eligible(layer: nn.Conv2d) -> bool:
    sizes = layer.kernel_size, layer.padding, layer.dilation
    return (
        (layer.stride, layer.groups, layer.padding_mode) == ((1, 1), 1, "zeros")
        and layer.kernel_size[0] > 1
        and all(not isinstance(size, str) and size[0] == size[1] for size in sizes)
    )


def apply_convolution(layer: nn.Conv2d, inputs: Tensor, weight: Tensor) -> Tensor:
    """Convolve ``inputs`` as the zero-padded ``layer`` does, but with ``weight``."""
    is_supported = isinstance(layer, WinogradConv2d) and is_eager_fp32_cpu(inputs)
    if is_supported and inputs.dim() == 4 and _is_eligible(layer):
        padding, dilation = int(layer.padding[0]), layer.dilation[0]
        tile_size = select_tile_size(inputs.shape, weight.shape, padding, dilation)
        if tile_size > 1:
            return winograd_conv2d(inputs, weight, layer.bias, padding, dilation, tile_size)
    return F.conv2d(
        inputs, weight, layer.bias, layer.stride, layer.padding, layer.dilation, layer.groups
    )


def winograd_conv2d(
    inputs: Tensor, weight: Tensor, bias: Tensor | None, padding: int, dilation: int, tile_size: int
) -> Tensor:
    """Compute ``F.conv2d`` at stride 1 in square output tiles. The result is channels-last."""
    geometry = _Geometry(weight.shape[2], padding, dilation, tile_size)
    result = _WinogradFunction.apply(inputs, weight, geometry)
    return result if bias is None else result.add_(bias[:, None, None])


@lru_cache(1024)
def select_tile_size(
    input_shape: torch.Size, weight_shape: torch.Size, padding: int, dilation: int
) -> int:
    """Return the tile size with the least estimated cost. Size 1 is the direct convolution."""
    out_channels, in_channels, kernel_size, _ = weight_shape

    def estimate_cost(tile_size: int) -> int:
        geometry = _Geometry(kernel_size, padding, dilation, tile_size)
        tile_counts = (len(geometry.list_tile_starts(size)) for size in input_shape[2:])
        tile_count = input_shape[0] * math.prod(tile_counts)
        cost = tile_count * in_channels * out_channels
        if tile_size > 1:
            cost += _FEATURE_COST * tile_count * (in_channels + out_channels)
            cost += _WEIGHT_COST * in_channels * out_channels
        return geometry.patch_size**2 * cost

    return min(range(1, max(_MAX_PATCH_SIZE - kernel_size + 2, 2)), key=estimate_cost)


class _TileIndex(NamedTuple):
    """Flat pixel indices of a batch, ordered by (row in the tile, column in the tile, tile)."""

    pixels: Tensor  # a pixel outside the image has the index of one padding pixel past the end
    padding_indices: Tensor
    size: int

    def gather_tiles(self, pixels: Tensor) -> Tensor:
        values = pixels.index_select(0, self.pixels.clamp(max=len(pixels) - 1))
        values.index_fill_(0, self.padding_indices, 0)
        return values.view(self.size, self.size, -1, pixels.shape[1])


class _Geometry(NamedTuple):
    kernel_size: int
    padding: int
    dilation: int
    tile_size: int

    @property
    def patch_size(self) -> int:
        return self.kernel_size + self.tile_size - 1

    def compute_output_size(self, input_size: int) -> int:
        return input_size + 2 * self.padding - self.dilation * (self.kernel_size - 1)

    def list_tile_starts(self, input_size: int) -> list[int]:
        """List each tile's first output on one axis. With dilation, the tiles interleave."""
        period = self.dilation * self.tile_size
        outputs = range(self.compute_output_size(input_size))
        return [start for start in outputs if start % period < self.dilation]

    def list_chunks(self, inputs: Tensor, weight: Tensor) -> list[tuple[_TileIndex, _TileIndex]]:
        """List the input index and the output index of each chunk of tiles."""
        tile_elements = self.patch_size**2 * max(weight.shape[:2])
        tile_count = max(_CHUNK_ELEMENTS // tile_elements, _MIN_CHUNK_TILES)
        return _build_chunk_indices(self, len(inputs), *inputs.shape[2:], tile_count)


@lru_cache(32)
@torch.inference_mode(False)
def _build_chunk_indices(
    geometry: _Geometry, batch_size: int, height: int, width: int, tile_count: int
) -> list[tuple[_TileIndex, _TileIndex]]:
    starts = [torch.tensor(geometry.list_tile_starts(size)) for size in (height, width)]

    def build_indices(
        size: int, padding: int, row_count: int, column_count: int
    ) -> list[_TileIndex]:
        offsets = torch.arange(size)[:, None] * geometry.dilation - padding
        rows = (offsets + starts[0]).view(size, 1, 1, -1, 1)
        columns = (offsets + starts[1]).view(1, size, 1, 1, -1)
        pixels = (
            torch.arange(batch_size).view(-1, 1, 1) * row_count + rows
        ) * column_count + columns
        is_inside = (rows >= 0) & (rows < row_count) & (columns >= 0) & (columns < column_count)
        padding_pixel = batch_size * row_count * column_count
        pixels = torch.where(is_inside, pixels, padding_pixel).flatten(2)
        chunks = map(Tensor.flatten, pixels.tensor_split(max(pixels.shape[2] // tile_count, 1), 2))
        return [
            _TileIndex(chunk, (chunk == padding_pixel).nonzero()[:, 0], size) for chunk in chunks
        ]

    input_indices = build_indices(geometry.patch_size, geometry.padding, height, width)
    output_size = map(geometry.compute_output_size, (height, width))
    return list(zip(input_indices, build_indices(geometry.tile_size, 0, *output_size)))


class _WinogradFunction(torch.autograd.Function):
    """Stores only its inputs for backward, and transforms one chunk of tiles at a time."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, geometry: _Geometry) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.geometry = geometry
        input_matrix, weight_matrix, output_matrix = _build_matrices(geometry, inputs.dtype)
        kernel = _transform(weight_matrix, weight.permute(2, 3, 0, 1)).mT
        pixels = _flatten_pixels(inputs)
        shape = len(inputs), *map(geometry.compute_output_size, inputs.shape[2:])
        result = inputs.new_empty(math.prod(shape) + 1, len(weight))
        for input_index, output_index in geometry.list_chunks(inputs, weight):
            products = _transform(input_matrix, input_index.gather_tiles(pixels)) @ kernel
            tiles = _transform(output_matrix, products)
            result.index_copy_(0, output_index.pixels, tiles.flatten(0, 2))
        return _unflatten_pixels(result, *shape)

    @staticmethod
    @torch.autocast("cpu", enabled=False)  # as in the forward pass
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        (inputs, weight), geometry = ctx.saved_tensors, ctx.geometry
        needs_input_gradient, needs_weight_gradient, _ = ctx.needs_input_grad
        input_matrix, weight_matrix, output_matrix = _build_matrices(geometry, inputs.dtype)
        pixels, pixel_gradients = _flatten_pixels(inputs), _flatten_pixels(output_gradient)
        if needs_input_gradient:
            kernel = _transform(weight_matrix, weight.permute(2, 3, 0, 1))
            input_sums = inputs.new_zeros(len(pixels) + 1, inputs.shape[1])
        if needs_weight_gradient:
            weight_sums = inputs.new_zeros(geometry.patch_size**2, *weight.shape[:2])
        for input_index, output_index in geometry.list_chunks(inputs, weight):
            products = _transform(output_matrix.T, output_index.gather_tiles(pixel_gradients))
            if needs_input_gradient:
                patches = _transform(input_matrix.T, products @ kernel)
                input_sums.index_add_(0, input_index.pixels, patches.flatten(0, 2))
            if needs_weight_gradient:
                patches = _transform(input_matrix, input_index.gather_tiles(pixels))
                weight_sums.baddbmm_(products.flatten(0, 1).mT, patches.flatten(0, 1))
        input_gradient = weight_gradient = None
        if needs_input_gradient:
            input_gradient = _unflatten_pixels(input_sums, len(inputs), *inputs.shape[2:])
        if needs_weight_gradient:
            weight_sums = weight_sums.unflatten(0, (geometry.patch_size, -1))
            weight_gradient = _transform(weight_matrix.T, weight_sums).permute(2, 3, 0, 1)
        return input_gradient, weight_gradient, None


def _flatten_pixels(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def _unflatten_pixels(pixels: Tensor, *shape: int) -> Tensor:
    """Drop the padding pixel, and reshape the others to (B, C, H, W)."""
    images = pixels[:-1].view(*shape, -1).permute(0, 3, 1, 2)
    # Autograd forbids in-place changes to a function's output if that is a view.
    return images if images.requires_grad else images.detach()


@cache
@torch.inference_mode(False)
def _build_matrices(geometry: _Geometry, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Build the Toom-Cook matrices that transform the inputs, the weights and the outputs."""
    # Evaluation points at equal angles on the projective line minimize the rounding error.
    patch_size = geometry.patch_size
    angles = torch.arange(patch_size, dtype=torch.float64)[:, None] * math.pi / patch_size
    input_basis, weight_basis, output_basis = (
        angles.sin() ** powers * angles.cos() ** powers.flip(0)
        for powers in map(torch.arange, (patch_size, geometry.kernel_size, geometry.tile_size))
    )
    matrices = input_basis.inverse().T, weight_basis, output_basis.T
    return tuple(matrix.to(dtype).contiguous() for matrix in matrices)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply ``matrix`` to each of the first two axes of ``tiles``."""
    size = len(matrix)
    transformed = (matrix @ tiles.flatten(1)).view(size, tiles.shape[1], -1)
    return matrix.expand(size, -1, -1).bmm(transformed).view(size, size, *tiles.shape[2:])
