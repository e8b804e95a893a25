"""Thumbnails of each target's best and worst images, in bounded memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
import torch.nn.functional as F
from torch import Tensor

from ..ops.geometry import resize_labels
from ..reports.images import colorize_mask, encode_data_uri, generate_palette, to_display_rgb

EXAMPLE_COUNT = 3
_THUMBNAIL_SIZE = 320


def get_first_views(data_batch: Mapping[str, Any]) -> Sequence[Tensor]:
    """Return the loader's image for each sample; with test-time augmentation, its first view."""
    inputs = data_batch["inputs"]
    has_views = isinstance(inputs[0], (list, tuple)) or inputs[0].ndim == 4
    return inputs[0] if has_views else inputs


def encode_image(rgb: np.ndarray, file_format: str) -> str:
    """Return the data URI of an RGB array."""
    content = cv2.imencode(f".{file_format}", np.ascontiguousarray(rgb[..., ::-1]))[1]
    return encode_data_uri(content.tobytes(), file_format)


@dataclass
class Example:
    """The score of one image, and its thumbnails while it is among the best or the worst."""

    name: str
    score: float | None
    labels: dict[str, str] = field(default_factory=dict)
    """The class names of a classifier's target and prediction."""
    tensors: dict[str, Tensor] = field(default_factory=dict)
    """The subsampled image and masks, until :meth:`encode_thumbnails`."""
    thumbnail_size: Sequence[int] = ()
    thumbnails: dict[str, str] = field(default_factory=dict)
    """Data URIs."""

    def store_tensors(self, image: Tensor, **masks: Tensor) -> None:
        """Keep small copies of a loader's ``image`` and of (H, W) ``masks``, on their devices."""
        shape = next(iter(masks.values()), image).shape[-2:]
        scale = min(_THUMBNAIL_SIZE / max(shape), 1)
        size = self.thumbnail_size = [max(round(length * scale), 1) for length in shape]
        stride = max(min(image.shape[1] // size[0] // 2, 8), 1)
        self.tensors = {"input": image[:, ::stride, ::stride].clone()}
        self.tensors |= {name: resize_labels(mask[None], size)[0] for name, mask in masks.items()}

    def encode_thumbnails(self, palette: Sequence[Sequence[int]] | None) -> None:
        """Convert ``tensors`` to ``thumbnails``."""
        for name, tensor in self.tensors.items():
            if name == "input":
                resized = F.interpolate(tensor[None].float(), self.thumbnail_size, mode="area")[0]
                pixels = resized.to(tensor.dtype).permute(1, 2, 0).cpu().numpy()
                self.thumbnails[name] = encode_image(to_display_rgb(pixels), "jpeg")
            else:
                rgb = colorize_mask(tensor.byte().cpu().numpy(), palette or generate_palette(255))
                self.thumbnails[name] = encode_image(rgb, "png")
        self.tensors = {}


def _split_best(examples: Sequence[Example], count: int) -> tuple[list[Example], list[Example]]:
    """Return the best ``count`` examples, and the others in ascending order of score.

    Both lists break ties by name, so that equal scores do not replace each other repeatedly.
    """
    ordered = sorted(examples, key=lambda example: (-(example.score or 0.0), example.name))
    return ordered[:count], sorted(ordered[count:], key=lambda example: example.score or 0.0)


class ExampleSelector:
    """Tracks the best and the worst examples, and frees the tensors of the others."""

    def __init__(self) -> None:
        self._selected: list[Example] = []

    def add_example(self, example: Example) -> bool:
        """Add ``example``, and return whether it is among the best or the worst so far."""
        if example.score is None:
            return False
        capacity = EXAMPLE_COUNT + 1  # the last sample of a rank may be padding
        best, others = _split_best([*self._selected, example], capacity)
        self._selected = best + others
        if len(others) <= capacity:
            return True
        evicted = self._selected.pop()
        evicted.tensors = {}
        return evicted is not example


def select_best_and_worst(examples: Sequence[Example]) -> list[dict[str, Any]]:
    """Return the report's entries for the best and then the worst examples, each at most once."""
    candidates = [example for example in examples if example.thumbnails]
    best, others = _split_best(candidates, min(EXAMPLE_COUNT, (len(candidates) + 1) // 2))
    return [
        dict(
            name=item.name, score=item.score, pictures=item.thumbnails, labels=item.labels, end=end
        )
        for end, group in (("best", best), ("worst", others[:EXAMPLE_COUNT][::-1]))
        for item in group
    ]
