"""Giving source images the style of target frames. An augmenter then starts from that style."""

from dataclasses import replace
from typing import override

import torch
from mmseg.registry import MODELS
from torch import Tensor

from ...core.structures import IGNORE_INDEX, TrainingBatch
from ...core.validation import check_range
from ...engine.frame_method import FrameMethod
from ...ops.fourier import transfer_low_frequencies
from ...ops.style import EPSILON
from ..segmentor import DGSegmentor


def _compute_masked_statistics(images: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return each channel's mean and standard deviation over the pixels in ``mask``."""
    count = mask.sum((2, 3), keepdim=True).clamp(min=1)
    mean = (images * mask).sum((2, 3), keepdim=True) / count
    variance = ((images - mean) * mask).square().sum((2, 3), keepdim=True) / count
    return mean, (variance + EPSILON).sqrt()


@MODELS.register_module()
class FrameStyle(FrameMethod[DGSegmentor]):
    """Gives each channel of a source image the mean and standard deviation of its frame.

    Both are computed over labeled pixels, so that padding does not count.

    Args:
        prob: The probability that an image is changed.
    """

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__()
        check_range(type(self).__name__, "prob", prob, 0, 1)
        self.prob = prob

    @override
    def transform_batch(self, batch: TrainingBatch, model: DGSegmentor) -> TrainingBatch:
        frames, normalization = batch.get_frames(), model.normalization
        pixels = self.transfer_style(
            normalization.denormalize(batch.images),
            normalization.denormalize(frames.images),
            (batch.targets != IGNORE_INDEX)[:, None],
            (frames.labels != IGNORE_INDEX)[:, None],
        )
        images = normalization.normalize(pixels.clamp(0, 255))
        is_changed = torch.rand(len(images), 1, 1, 1, device=images.device) < self.prob
        return replace(batch, images=torch.where(is_changed, images, batch.images))

    def transfer_style(
        self, pixels: Tensor, references: Tensor, mask: Tensor, reference_mask: Tensor
    ) -> Tensor:
        """Return ``pixels`` in the style of ``references``. The masks exclude their padding."""
        mean, std = _compute_masked_statistics(pixels, mask)
        reference_mean, reference_std = _compute_masked_statistics(references, reference_mask)
        return (pixels - mean) * (reference_std / std) + reference_mean


@MODELS.register_module()
class FDA(FrameStyle):
    """Fourier domain adaptation (Yang and Soatto, 2020): swaps low-frequency amplitudes.

    Args:
        beta: The highest swapped frequency, as a fraction of the crop's shorter side.
        prob: The probability that an image is changed.
    """

    def __init__(self, beta: float = 0.01, prob: float = 1.0) -> None:
        super().__init__(prob)
        check_range("FDA", "beta", beta, 0, 0.5)
        self.beta = beta

    @override
    def transfer_style(
        self, pixels: Tensor, references: Tensor, mask: Tensor, reference_mask: Tensor
    ) -> Tensor:
        # Black padding would add edges to the reference's spectrum.
        mean, _ = _compute_masked_statistics(references, reference_mask)
        references = torch.where(reference_mask, references, mean)
        return transfer_low_frequencies(pixels, references, int(self.beta * min(pixels.shape[2:])))
