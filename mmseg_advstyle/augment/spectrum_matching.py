"""The spectrum analysis variant of FSDR (Huang, Guan, Xiao and Lu, CVPR 2021)."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, override

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor

from ..errors import InputError
from .base import Objective
from .reference_images import ReferenceAugmenter

_BAND_COUNT = 64


def build_dct_matrix(size: int, like: Tensor) -> Tensor:
    """Build the orthonormal DCT-II matrix, (size, size), with the dtype and device of ``like``."""
    index = torch.arange(size, device=like.device)
    # The phase is reduced as an integer, since a large angle loses precision.
    phase = (index[:, None] * (2 * index + 1) % (4 * size)).to(like.dtype)
    matrix = (phase * (math.pi / (2 * size))).cos() * math.sqrt(2 / size)
    matrix[0] /= math.sqrt(2)
    return matrix


@lru_cache(maxsize=8)
def _list_band_indices(
    height: int, width: int, bands: tuple[int, ...], device: torch.device
) -> list[Tensor]:
    """List the flat indices of each of ``bands``. Band 0's constant term is a separate group."""
    rows, columns = (torch.arange(size) * _BAND_COUNT // size for size in (height, width))
    band_map = torch.maximum(rows[:, None], columns).flatten()
    band_map[0] = -1
    groups = (-1, *bands) if 0 in bands else bands
    return [(band_map == band).nonzero()[:, 0].to(device) for band in groups]


@MODELS.register_module()
class SpectrumMatching(ReferenceAugmenter):
    """Matches the histograms of some frequency bands to those of a random reference image.

    The bands divide the DCT of each whole channel: coefficient ``(u, v)`` is in band
    ``floor(64 * max(u / H, v / W))``. Within a band, the coefficient of rank r takes the
    reference's value of rank r. With band 0, the constant term is copied.

    Args:
        invariant_bands: The first and the last band that is unchanged.
        **kwargs: See :class:`ReferenceAugmenter`. ``image_size`` should be the crop size, since
            upsampled references lack the highest bands.
    """

    def __init__(self, *, invariant_bands: Sequence[int] = (2, 31), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        match invariant_bands:
            case [int(first), int(last)] if 0 <= first <= last < _BAND_COUNT:
                self.bands = tuple(band for band in range(_BAND_COUNT) if not first <= band <= last)
            case _:
                raise InputError(
                    "SpectrumMatching: invariant_bands must be (first, last) with "
                    f"0 <= first <= last < {_BAND_COUNT}, got {invariant_bands!r}."
                )

    @override
    def perturb(self, images: Tensor, objective: Objective | None) -> Tensor:
        height, width = images.shape[2:]
        references = self.sample_references(images)
        references = F.interpolate(references, (height, width), mode="bilinear", antialias=True)
        row_basis, column_basis = build_dct_matrix(height, images), build_dct_matrix(width, images)
        with torch.autocast(images.device.type, enabled=False):
            spectrum, reference_spectrum = (
                (row_basis @ batch @ column_basis.T).flatten(2) for batch in (images, references)
            )
            for indices in _list_band_indices(height, width, self.bands, images.device):
                order = spectrum[..., indices].argsort(stable=True)
                spectrum.scatter_(2, indices[order], reference_spectrum[..., indices].sort().values)
            return row_basis.T @ spectrum.view_as(images) @ column_basis
