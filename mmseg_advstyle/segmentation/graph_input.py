"""The input of an exported graph: the values that an image file stores, in its channel order."""

import numpy as np
import torch
from torch import Tensor

from ..data.bands import SCALED_LIMITS
from ..data.images import ImageReader
from ..data.input_pipeline import swaps_red_and_blue

INPUT_NAME = "image"


class GraphInput:
    """Converts (B, C, H, W) images between the graph's input and what ``reader`` gives."""

    def __init__(self, reader: ImageReader, channel_count: int) -> None:
        self.channel_count, self.band_ranges = channel_count, reader.band_ranges
        self.is_swapped = swaps_red_and_blue(reader, channel_count)
        low, high = torch.tensor(self.band_ranges or [(0, 255)]).float().T[..., None, None]
        self._low, self._scale = low, 255 / (high - low)

    def swap_channels(self, images: Tensor) -> Tensor:
        """Convert from the file's channel order to the reader's, or back."""
        return images[:, [2, 1, 0, *range(3, self.channel_count)]] if self.is_swapped else images

    def scale_values(self, images: Tensor) -> Tensor:
        """Scale stored values, in the file's channel order, as the reader does."""
        if not self.band_ranges:
            return images
        return ((images - self._low) * self._scale).clamp(*SCALED_LIMITS)

    def build_inputs(self, images: Tensor) -> dict[str, np.ndarray]:
        """Convert the reader's ``images`` to the inputs of an onnxruntime session."""
        images = self.swap_channels(images).float().cpu()
        if self.band_ranges:
            images = images / self._scale + self._low
        return {INPUT_NAME: images.contiguous().numpy()}
