"""CamVid (Brostow, Fauqueur and Cipolla, 2009), in SegNet's split and its 11 classes."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, override

import numpy as np
from mmseg.registry import DATASETS

from ...core.structures import IGNORE_INDEX
from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from ...errors import InputError
from .base import DomainDataset, Files
from .cityscapes_classes import CLASSES
from .label_map import UNKNOWN, Color, LabelMap

# In the order of SegNet's ids: each class's Cityscapes name, and the original colors in it.
_CLASS_COLORS: dict[str, list[Color]] = {
    "sky": [(128, 128, 128)],
    "building": [(128, 0, 0), (64, 192, 0), (0, 128, 64), (64, 0, 64), (192, 0, 128)],
    "pole": [(192, 192, 128), (0, 0, 64)],
    "road": [(128, 64, 128), (128, 0, 192), (192, 0, 64)],
    "sidewalk": [(0, 0, 192), (64, 192, 128), (128, 128, 192)],
    "vegetation": [(128, 128, 0), (192, 192, 0)],
    "traffic sign": [(192, 128, 128), (128, 128, 64), (0, 64, 64)],
    "fence": [(64, 64, 128)],
    "car": [(64, 0, 128), (64, 128, 192), (192, 128, 192), (192, 64, 128), (128, 64, 64)],
    "person": [(64, 64, 0), (192, 128, 64), (64, 0, 192), (64, 128, 64)],
    "rider": [(0, 128, 192), (192, 0, 192)],
}
_MERGES = {
    "wall": "building",
    "traffic light": "traffic sign",
    "terrain": "vegetation",
    **dict.fromkeys(("truck", "bus", "train"), "car"),
    **dict.fromkeys(("motorcycle", "bicycle"), "rider"),
}
_CONDITION_SIZES = {
    "day": {"train": 305, "val": 101, "test": 171},
    "dusk": {"train": 62, "test": 62},
}
_MAX_STRAY_FRACTION = 0.001


class _CamVidLabelMap(LabelMap):
    """Ignores a few pixels of unknown colors, as ``Seq05VD_f02610_L.png`` has along an edge."""

    @override
    def map_colors(self, rgb: np.ndarray) -> np.ndarray:
        classes = super().map_colors(rgb)
        is_unknown = classes == UNKNOWN
        if np.count_nonzero(is_unknown) <= _MAX_STRAY_FRACTION * classes.size:
            classes[is_unknown] = IGNORE_INDEX
        return classes


def _get_split_and_condition(key: str) -> tuple[str, str] | None:
    """Locate a frame by its sequence and number. Return ``None`` for any other name."""
    if not (match := re.fullmatch(r"(0001tp|0006r0|0016e5|seq05vd)_f?(\d+)", key)):
        return None
    sequence, frame = match[1], int(match[2])
    if sequence == "0001tp":
        return "train" if frame < 8550 else "test", "dusk"
    if sequence == "0016e5" and 7959 <= frame <= 8159:
        return "val", "day"
    return "test" if sequence == "seq05vd" else "train", "day"


@DATASETS.register_module()
class CamVid(DomainDataset):
    """The original images with their ``*_L.png`` in any directories, or SegNet's copy.

    Each of the 11 classes has the index of a Cityscapes class, into which the other eight are
    merged for scoring. So a model of any street data set can be evaluated on it.

    Args:
        condition: Only ``day`` or ``dusk``. By default both.
        *args, **kwargs: See :class:`DomainDataset`. The default ``split`` is ``test``.
    """

    NAME = "camvid"
    SIZES = {"train": 367, "val": 101, "test": 233}
    label_map = _CamVidLabelMap(
        {
            **dict(enumerate(map(CLASSES.index, _CLASS_COLORS))),
            11: IGNORE_INDEX,
            IGNORE_INDEX: IGNORE_INDEX,
        },
        {(0, 0, 0): IGNORE_INDEX}
        | {
            color: CLASSES.index(name) for name, colors in _CLASS_COLORS.items() for color in colors
        },
    )

    def __init__(
        self,
        *args: Any,
        split: str = "test",
        condition: str | None = None,
        merge_classes: Mapping[str, str] = _MERGES,
        **kwargs: Any,
    ) -> None:
        if condition is not None:
            if condition not in _CONDITION_SIZES:
                raise InputError(f"CamVid has no condition {condition!r}. Use day or dusk.")
            self.SIZES = _CONDITION_SIZES[condition]
        self.condition = condition
        super().__init__(*args, split=split, merge_classes=merge_classes, **kwargs)

    @override
    def find_files(self) -> tuple[Files, Files]:
        segnet_labels = []
        with suppress(InputError):
            segnet_labels = find_directories(self.root, [f"{self.split}annot"])
        if segnet_labels:
            directories = find_directories(segnet_labels[0].parent, [self.split], nested=False)
            labels = index_files(segnet_labels, LABEL_SUFFIXES)
        else:
            directories = find_directories(self.root, ["."], nested=False)
            labels = index_files(directories, LABEL_SUFFIXES, ["_L"])
        images = index_files(directories, IMAGE_SUFFIXES, skip=["_L"])
        conditions = [self.condition] if self.condition else _CONDITION_SIZES
        selection = [(self.split, condition) for condition in conditions]
        images, labels = (
            {key: path for key, path in paths.items() if _get_split_and_condition(key) in selection}
            for paths in (images, labels)
        )
        return images, labels
