"""Exchanging the low-frequency amplitudes of images."""

import torch
from torch import Tensor


def transfer_low_frequencies(images: Tensor, references: Tensor, radius: int) -> Tensor:
    """Give ``images`` the amplitudes of ``references`` where both frequencies are <= ``radius``.

    Both are pixel values of shape (B, C, H, W). The phases of ``images`` are kept, so a radius of
    0 transfers the channel means.
    """
    height, width = size = images.shape[2:]
    spectrum, reference_spectrum = torch.fft.rfft2(images), torch.fft.rfft2(references)
    rows = torch.arange(height, device=images.device)[:, None]
    columns = torch.arange(width // 2 + 1, device=images.device)
    is_low = (torch.minimum(rows, height - rows) <= radius) & (columns <= radius)
    amplitude = torch.where(is_low, reference_spectrum.abs(), spectrum.abs())
    return torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), size)
