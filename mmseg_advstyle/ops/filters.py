"""Filters of a whole batch, with a kernel for each image."""

import torch.nn.functional as F
from torch import Tensor


def apply_separable_filter(images: Tensor, kernels: Tensor) -> Tensor:
    """Filter ``images``, (B, C, H, W), along both axes with ``kernels``, (B, K) for odd K.

    The border pixels are replicated.
    """
    height, width = images.shape[2:]
    taps = kernels[:, :, None, None, None].unbind(1)
    padded = F.pad(images, (len(taps) // 2,) * 4, mode="replicate")
    # Shifted sums, which compile to one kernel for each axis.
    rows = taps[0] * padded[:, :, :height]
    for offset, tap in enumerate(taps[1:], 1):
        rows.addcmul_(tap, padded[:, :, offset : offset + height])
    result = taps[0] * rows[..., :width]
    for offset, tap in enumerate(taps[1:], 1):
        result.addcmul_(tap, rows[..., offset : offset + width])
    return result
