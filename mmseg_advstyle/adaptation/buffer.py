"""A bounded on-disk buffer of flagged images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import cv2
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ..core.filesystem import atomic_write
from ..data.images import ImageReader
from .config import Range, Ratio

_FINGERPRINT_SIZE = 12


@dataclass(frozen=True)
class BufferConfig:
    """The limits of a :class:`SampleBuffer`.

    Attributes:
        capacity: The maximum number of images.
        similarity: The correlation with an earlier image above which an image is a duplicate.
    """

    capacity: Annotated[int, Range(1, 10_000)] = 512
    similarity: Ratio = 0.98


def _compute_fingerprint(image: Tensor) -> Tensor:
    """Return a unit vector, or zero for a constant image.

    The dot product of two fingerprints is the correlation of the downsampled center crops.
    """
    top, left = (length // 6 for length in image.shape[1:])
    center = image[:, top : -top or None, left : -left or None].float()
    values = F.adaptive_avg_pool2d(center, _FINGERPRINT_SIZE).flatten().cpu()
    return F.normalize(values - values.mean(), dim=0)


class SampleBuffer:
    """A first-in, first-out directory of numbered PNG files, without near-duplicates.

    Iteration decodes one RGB ``uint8`` image (3, H, W) at a time, oldest first.
    """

    def __init__(self, directory: Path, config: BufferConfig | None = None) -> None:
        self.directory, self.config = directory, config or BufferConfig()
        self.paths = sorted(directory.glob("[0-9]" * 8 + ".png"))

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[Tensor]:
        for path in self.paths:
            pixels = cv2.cvtColor(ImageReader().read_image(path), cv2.COLOR_BGR2RGB)
            yield torch.from_numpy(pixels).permute(2, 0, 1)

    @cached_property
    def _fingerprints(self) -> Tensor:
        fingerprints = torch.empty(len(self), 3 * _FINGERPRINT_SIZE**2)
        for index, image in enumerate(self):
            fingerprints[index] = _compute_fingerprint(image)
        return fingerprints

    def add_images(self, images: Iterable[Tensor]) -> None:
        """Store each image unless it is constant, or resembles a stored or an earlier one."""
        references = self._fingerprints
        for image in images:
            fingerprint = _compute_fingerprint(image)[None]
            is_duplicate = (references @ fingerprint.T > self.config.similarity).any()
            references = torch.cat([references, fingerprint])
            if fingerprint.norm() > 0.5 and not is_duplicate:
                self._append_image(image, fingerprint)

    def _append_image(self, image: Tensor, fingerprint: Tensor) -> None:
        index = int(self.paths[-1].stem) + 1 if self.paths else 0
        path = self.directory / f"{index:08d}.png"
        with atomic_write(path) as file:
            Image.fromarray(image.permute(1, 2, 0).numpy(force=True)).save(
                file, "png", compress_level=1
            )
        self.paths.append(path)
        self._fingerprints = torch.cat([self._fingerprints, fingerprint])[-self.config.capacity :]
        while len(self.paths) > self.config.capacity:
            self.paths.pop(0).unlink(missing_ok=True)
