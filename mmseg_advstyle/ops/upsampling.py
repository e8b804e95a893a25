"""Bilinear upsampling as matrix products, which never allocates the full-resolution tensor."""

import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

# A chunk should stay in a CPU's cache, and be large enough to saturate a GPU.
_CPU_CHUNK_ELEMENTS, _GPU_CHUNK_ELEMENTS = 2**19, 2**26
_MIN_CHUNK_ROWS = 8


def _compute_sampling(
    input_size: int, output_size: int, align_corners: bool
) -> tuple[float, float]:
    """Return ``(scale, shift)``: output pixel ``i`` samples the input at ``scale * i + shift``."""
    if align_corners:
        return (input_size - 1) / max(output_size - 1, 1), 0.0
    return input_size / output_size, 0.5 * input_size / output_size - 0.5


def build_interpolation_matrix(
    input_size: int, output_size: int, align_corners: bool, like: Tensor
) -> Tensor:
    """Build the weights (output_size, input_size) of bilinear ``F.interpolate`` on one axis.

    They have the device of ``like``, and its dtype or at least float32.
    """
    scale, shift = _compute_sampling(input_size, output_size, align_corners)
    dtype = torch.promote_types(like.dtype, torch.float32)
    positions = torch.arange(output_size, dtype=dtype, device=like.device) * scale + shift
    input_indices = torch.arange(input_size, device=like.device)
    return (1 - (positions.clamp(0, input_size - 1)[:, None] - input_indices).abs()).clamp(min=0)


def _find_input_rows(
    input_size: int, output_size: int, align_corners: bool, start: int, stop: int
) -> slice:
    """Return the input rows that the output rows from ``start`` to ``stop`` depend on."""
    scale, shift = _compute_sampling(input_size, output_size, align_corners)
    first_row = max(math.floor(start * scale + shift - 1e-3), 0)
    return slice(first_row, min(math.floor((stop - 1) * scale + shift + 1e-3) + 2, input_size))


def iter_row_chunks(
    logits: Tensor, size: Sequence[int], align_corners: bool
) -> Iterator[tuple[slice, slice]]:
    """Yield ranges of output and of input rows for upsampling (B, C, h, w) logits to ``size``."""
    batch_size, class_count, input_height, _ = logits.shape
    height, width = size
    element_count = _CPU_CHUNK_ELEMENTS if logits.device.type == "cpu" else _GPU_CHUNK_ELEMENTS
    row_count = max(element_count // (batch_size * class_count * width), _MIN_CHUNK_ROWS)
    for start in range(0, height, row_count):
        stop = min(start + row_count, height)
        yield slice(start, stop), _find_input_rows(input_height, height, align_corners, start, stop)


def _iter_upsampled_rows(
    logits: Tensor, size: Sequence[int], align_corners: bool
) -> Iterator[tuple[slice, Tensor]]:
    """Yield ranges of output rows with their upsampled logits, (B, rows, W, C)."""
    logits = logits.float()
    batch_size, class_count, input_height, _ = logits.shape
    height, width = size
    vertical = build_interpolation_matrix(input_height, height, align_corners, logits)
    for output_rows, input_rows in iter_row_chunks(logits, size, align_corners):
        chunk = logits[:, :, input_rows]
        chunk = F.interpolate(chunk, (chunk.shape[2], width), None, "bilinear", align_corners)
        scores = vertical[output_rows, input_rows] @ chunk.permute(0, 2, 3, 1).flatten(2)
        yield output_rows, scores.view(batch_size, -1, width, class_count)


def compute_upsampled_argmax(logits: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    """Compute the class indices (B, H, W) of (B, C, h, w) logits that are upsampled to ``size``."""
    result = torch.empty(len(logits), *size, dtype=torch.int64, device=logits.device)
    for rows, scores in _iter_upsampled_rows(logits, size, align_corners):
        result[:, rows] = scores.max(3).indices
    return result


def compute_upsampled_probability(logits: Tensor, classes: Tensor, align_corners: bool) -> Tensor:
    """Compute the softmax of upsampled (B, C, h, w) logits at ``classes``, (B, H, W)."""
    result = torch.empty(classes.shape, device=logits.device)
    for rows, scores in _iter_upsampled_rows(logits, classes.shape[1:], align_corners):
        result[:, rows] = scores.softmax(3).gather(3, classes[:, rows, :, None])[..., 0]
    return result


def convolve_upsampled(
    features: Tensor, weight: Tensor, size: Sequence[int], align_corners: bool, rows: slice
) -> Tensor:
    """Compute ``rows`` of ``conv2d(interpolate(features, size), weight, padding=1)``.

    Channel mixing commutes with upsampling. Each of the 3 x 3 taps therefore mixes the channels at
    the input resolution, and one matrix product for each axis upsamples, shifts and sums the
    results. At a scale factor of 4, that takes a sixth of the arithmetic.
    """
    batch_size, _, input_height, input_width = features.shape
    height, width = size
    out_channels = len(weight)
    input_rows = _find_input_rows(
        input_height, height, align_corners, rows.start - 1, rows.stop + 1
    )

    def build_shifted_matrices(input_size: int, output_size: int) -> Tensor:
        matrix = build_interpolation_matrix(input_size, output_size, align_corners, features)
        padded = F.pad(matrix, (0, 0, 1, 1))
        return torch.stack([padded[tap : tap + output_size] for tap in range(3)], 2)

    taps = features[:, :, input_rows].permute(0, 2, 3, 1) @ weight.permute(1, 2, 3, 0).flatten(1)
    taps = taps.view(batch_size, -1, input_width, 3, 3 * out_channels).transpose(2, 3)
    taps = taps.reshape(-1, 3 * input_width, out_channels)
    horizontal = build_shifted_matrices(input_width, width).flatten(1).to(taps.dtype)
    vertical = build_shifted_matrices(input_height, height)[rows, input_rows].flatten(1)
    width_upsampled = torch.bmm(horizontal.expand(len(taps), -1, -1), taps)
    width_upsampled = width_upsampled.view(batch_size, -1, width * out_channels)
    result = torch.bmm(vertical.to(taps.dtype).expand(batch_size, -1, -1), width_upsampled)
    return result.view(batch_size, -1, width, out_channels).permute(0, 3, 1, 2)
