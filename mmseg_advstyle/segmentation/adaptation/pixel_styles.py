"""The channel statistics of packed images, which frames and source images exchange."""

from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.input_pipeline import PackedImage
from ...ops.style import compute_style_statistics
from ..segmenter import Segmenter

_MAX_INPUT_PIXELS, _INPUT_SIZE_DIVISOR = 2**22, 32


def compute_mean_style(items: Iterable[PackedImage]) -> Tensor:
    """Average each channel's mean and standard deviation over ``items``, as (2, C, 1, 1)."""
    styles = [torch.cat(compute_style_statistics(item["inputs"][None])) for item in items]
    return torch.stack(styles).mean(0)


def apply_style(item: PackedImage, style: Tensor) -> PackedImage:
    """Return ``item`` with the statistics ``style``, clamped to the range of valid pixels."""
    mean, std = compute_mean_style([item])
    return dict(item, inputs=((item["inputs"] - mean) * (style[1] / std) + style[0]).clamp(0, 255))


def read_packed_frame(segmenter: Segmenter, path: Path, style: Tensor | None = None) -> PackedImage:
    """Read a frame through the test pipeline, and give it ``style`` if that is set."""
    item = segmenter.pipeline(segmenter.pipeline.image_reader.read_image(path))
    return item if style is None else apply_style(item, style)


def build_network_input(segmenter: Segmenter, item: PackedImage) -> Tensor:
    """Normalize ``item`` for a direct pass through the network, as (1, C, H, W).

    Such a pass has no padding, sliding window or tiles. The image is therefore resized to at most
    four megapixels, and to multiples of 32, which a U-Net needs.
    """
    model = segmenter.model
    images = model.normalization.normalize_bgr(
        item["inputs"][None].to(model.data_preprocessor.device)
    )
    scale = min((_MAX_INPUT_PIXELS / images.shape[2:].numel()) ** 0.5, 1) / _INPUT_SIZE_DIVISOR
    size = [max(round(scale * length), 1) * _INPUT_SIZE_DIVISOR for length in images.shape[2:]]
    return F.interpolate(images, size, mode="bilinear").contiguous(memory_format=model.layout)
