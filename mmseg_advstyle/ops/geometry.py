"""Batched cropping and label resizing."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def sample_crop_boxes(count: int, area_range: Sequence[float], device: torch.device) -> Tensor:
    """Sample rows of ``(left, top, width, height)``, as fractions of the image's sides.

    As in torchvision, a box is the first of ten candidates that lies inside the image, or else the
    whole image. Aspect ratios range from 3/4 to 4/3.
    """
    noise = torch.empty(2, count, 10, device=device)
    side_length = noise[0].uniform_(*area_range).sqrt()
    aspect_ratio_sqrt = noise[1].uniform_(math.log(3 / 4) / 2, math.log(4 / 3) / 2).exp()
    sizes = torch.stack([side_length * aspect_ratio_sqrt, side_length / aspect_ratio_sqrt], 2)
    sizes = F.pad(sizes, (0, 0, 0, 1), value=1.0)
    first_valid = (sizes <= 1).all(2).byte().argmax(1)
    size = sizes.take_along_dim(first_valid[:, None, None], 1)[:, 0]
    return torch.cat([torch.rand_like(size) * (1 - size), size], 1)


def crop_and_resize(images: Tensor, boxes: Tensor, mode: str = "bilinear") -> Tensor:
    """Resize each image's box from :func:`sample_crop_boxes` to the image's size, by ``mode``."""
    height, width = images.shape[2:]
    x, y = (
        2 * (start + extent * (torch.arange(length, device=images.device) + 0.5) / length) - 1
        for start, extent, length in zip(
            boxes.T[:2, :, None], boxes.T[2:, :, None], (width, height)
        )
    )
    grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), 3)
    return F.grid_sample(images, grid, mode, padding_mode="border", align_corners=False)


def resize_labels(labels: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """Resize (B, H, W) labels of any integer dtype to ``size``, by nearest neighbor.

    A boolean ``align_corners`` samples at the positions of bilinear ``F.interpolate``. ``None``
    samples at each cell's corner, as ``F.interpolate(mode="nearest")`` does.
    """
    for axis, output_size in zip((1, 2), size):
        input_size = labels.shape[axis]
        index = torch.arange(output_size, device=labels.device)
        if align_corners is None:
            index = index * input_size // output_size
        elif align_corners:
            last_index = output_size - 1
            index = (2 * index * (input_size - 1) + last_index) // max(2 * last_index, 1)
        else:
            index = (2 * index + 1) * input_size // (2 * output_size)
        labels = labels.index_select(axis, index)
    return labels
