"""The selected frames as a data set, and the transform that pairs them with source images."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, override

import cv2
import numpy as np
import torch
from mmengine.structures import PixelData
from mmseg.registry import DATASETS, TRANSFORMS

from ...adaptation.frame_selection import FrameManifest
from ...core.structures import IGNORE_INDEX
from ...data.pipeline import PipelineStep, Results
from ...errors import InputError
from ..datasets.base import DomainDataset
from ..datasets.cache import Pair

_SAMPLED_PIXEL_COUNT = 2**14
_MIN_CLASS_PIXEL_COUNT = 8  # of the sampled ones; a smaller region is often a false detection


@DATASETS.register_module()
class FrameDataset(DomainDataset):
    """The frames of a manifest, with a teacher's labels or else with labels of 0.

    Args:
        data_root: The directory in which ``advstyle adapt`` stored the following two.
        manifest: The manifest's file name.
        pseudo_labels: The name of the directory of labels, if there are any.
        **kwargs: See :class:`DomainDataset`.
    """

    NAME = "frames"

    def __init__(
        self, data_root: str | Path, manifest: str, pseudo_labels: str | None = None, **kwargs: Any
    ) -> None:
        self.manifest, self.pseudo_labels = manifest, pseudo_labels
        super().__init__(data_root, **kwargs)

    @override
    def load_data_list(self) -> list[dict[str, Any]]:
        frames = FrameManifest.read_file(self.root / self.manifest).frames
        self._metainfo["domains"] = {self.name: dict(root=str(self.root), found=len(frames))}
        labels = self.pseudo_labels and self.root / self.pseudo_labels
        return [
            dict(
                key=frame.digest,
                img_path=str(self.root / frame.path),
                seg_map_path=labels and str(labels / f"{frame.digest}.png"),
            )
            for frame in frames
        ]

    @override
    def read_label(self, info: Mapping[str, Any]) -> np.ndarray:
        return read_stored_map(Path(info["seg_map_path"]))

    @override
    def resolve_orientations(self, info: Mapping[str, Any]) -> tuple[int, int]:
        return 0, 1  # the teacher saw the upright image, which the reader returns by default

    @override
    def read_pair(self, info: Mapping[str, Any]) -> Pair:
        image = self.image_reader.read_image(info["img_path"])
        if self.pseudo_labels is None:
            return image, np.zeros(image.shape[:2], np.uint8)
        return image, self.read_label(info)


def read_stored_map(path: Path) -> np.ndarray:
    """Read a PNG file of pseudo-labels or confidences, (H, W) uint8."""
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise InputError(f"{path} is damaged. Delete it, and run `advstyle adapt --resume`.")
    return pixels


def sample_rare_class_pixel(label: np.ndarray) -> tuple[int, int] | None:
    """Return ``(x, y)`` of a random pixel. Its class is drawn with weight ``area ** -0.5``."""
    stride = max(math.isqrt(label.size // _SAMPLED_PIXEL_COUNT), 1)
    label = label[::stride, ::stride]
    areas = np.bincount(label.ravel(), minlength=IGNORE_INDEX)[:IGNORE_INDEX]
    classes = np.flatnonzero(areas >= _MIN_CLASS_PIXEL_COUNT)
    if not len(classes):
        return None
    weights = areas[classes] ** -0.5
    rows, columns = np.nonzero(label == np.random.choice(classes, p=weights / weights.sum()))
    index = np.random.randint(len(rows))
    return stride * int(columns[index]), stride * int(rows[index])


@TRANSFORMS.register_module()
class AttachFrame:
    """Adds a crop of a random frame to a packed sample, as ``data_samples.frame``.

    Args:
        pipeline: The transforms of a frame, from loading to packing.
        rare_class_prob: The probability that ``RandomScaleCrop`` includes a pixel of a random
            pseudo-label class of the frame. Smaller classes are drawn more often.
        **kwargs: See :class:`FrameDataset`.
    """

    def __init__(
        self, pipeline: Sequence[PipelineStep], rare_class_prob: float = 0.0, **kwargs: Any
    ) -> None:
        self.rare_class_prob = rare_class_prob
        self.dataset = FrameDataset(pipeline=[self._sample_center, *pipeline], **kwargs)

    def _sample_center(self, results: Results) -> Results:
        if self.dataset.pseudo_labels and np.random.rand() < self.rare_class_prob:
            results["center"] = sample_rare_class_pixel(results["label"])
        return results

    def __call__(self, item: Results) -> Results:
        """Attach a frame that is at most as large as the sample's image."""
        frame = self.dataset[np.random.randint(len(self.dataset))]
        pixels, labels = frame["inputs"], frame["data_samples"].gt_sem_seg.data.to(torch.uint8)
        window = [slice(None)]
        for length, max_length in zip(pixels.shape[1:], item["inputs"].shape[1:]):
            start = np.random.randint(max(length - max_length, 0) + 1)
            window.append(slice(start, start + max_length))
        item["data_samples"].frame = PixelData(pixels=pixels[*window], labels=labels[*window])
        return item
