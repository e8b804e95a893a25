"""The data preprocessor of multi-band images."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.models import SegDataPreProcessor
from mmseg.registry import MODELS

from ..errors import InputError


@MODELS.register_module()
class BandPreProcessor(SegDataPreProcessor):
    """MMSegmentation's preprocessor for any number of bands. The stock one takes only 1 or 3.

    Args:
        mean: One for each band.
        std: One for each band.
        **kwargs: See ``SegDataPreProcessor``. ``bgr_to_rgb`` applies only to three bands.
    """

    def __init__(self, mean: Sequence[float], std: Sequence[float], **kwargs: Any) -> None:
        if len(mean) != len(std):
            raise InputError(f"mean and std need one value for each band, got {mean} and {std}.")
        super().__init__(mean=mean[:1], std=std[:1], **kwargs)
        self.mean, self.std = torch.tensor([mean, std], dtype=torch.float32)[..., None, None]


PLAIN_PREPROCESSOR_TYPES = (SegDataPreProcessor, BandPreProcessor)
"""The exact types whose ``forward`` the optimized training and inference paths replace."""
