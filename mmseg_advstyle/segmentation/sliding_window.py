"""MMSegmentation's sliding-window inference as tensor operations, for dynamic-size export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class SlidingWindow:
    """The windows of ``test_cfg``. On each axis, the last one ends at the image's border.

    Attributes:
        crop_size: The height and width of a window, which a smaller image reduces.
        stride: The vertical and horizontal distance between windows.
    """

    crop_size: Sequence[int]
    stride: Sequence[int]

    def split_images(self, images: Tensor) -> Tensor:
        """Split (B, C, H, W) images into windows, (B, rows, columns, C, h, w)."""
        indices = []
        for length, crop_size, stride in zip(images.shape[2:], self.crop_size, self.stride):
            last_start = torch.sym_max(length - crop_size, 0)
            starts = torch.arange(0, last_start + stride, stride).clamp(max=last_start)
            indices.append(starts[:, None] + torch.arange(length - last_start))
        return images[:, :, indices[0]][..., indices[1]].permute(0, 2, 4, 1, 3, 5)

    def average_windows(self, windows: Tensor, size: Sequence[int]) -> Tensor:
        """Invert :meth:`split_images`, with the mean of the windows that contain a pixel."""
        result = windows.permute(0, 3, 2, 5, 1, 4)
        for axis in range(2):  # each pass replaces the last two dimensions by a first spatial one
            result = _average_last_axis(result, size[axis], self.crop_size[axis], self.stride[axis])
            result = result.movedim(-1, 2)
        return result.transpose(2, 3)


def _average_last_axis(windows: Tensor, length: int, crop_size: int, stride: int) -> Tensor:
    """Average (..., window count, window size) to (..., ``length``)."""
    count, size = windows.shape[-2:]
    positions = torch.arange(length)
    last_offsets = positions - (length - size)
    is_inside, indices = [last_offsets >= 0], [(count - 1) * size + last_offsets]
    for distance in range(math.ceil(crop_size / stride)):
        window = positions // stride - distance
        offset = positions - window * stride
        is_inside.append((window >= 0) & (window < count - 1) & (offset < size))
        indices.append(window * size + offset)
    weights, values = torch.stack(is_inside).to(windows.dtype), windows.flatten(-2)
    terms = [
        values.index_select(-1, index * mask) * weight
        for index, mask, weight in zip(indices, is_inside, weights / weights.sum(0))
    ]
    return sum(terms[1:], terms[0])
