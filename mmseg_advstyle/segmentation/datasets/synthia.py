"""SYNTHIA-RAND-CITYSCAPES (Ros, Sellart, Materzynska, Vazquez and Lopez, CVPR 2016)."""

from typing import Any, override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from .base import DomainDataset, Files
from .cityscapes_classes import CLASSES, build_id_table
from .label_conventions import select_label_map
from .label_map import LabelMap
from .split_lists import read_split_ids

_ABSENT_TRAIN_IDS = [CLASSES.index(name) for name in ("terrain", "truck", "train")]
"""Converted labels that contain these ids number only the other 16 classes."""


@DATASETS.register_module()
class Synthia(DomainDataset):
    """``RGB/0000000.png`` and ``GT/LABELS/0000000.png``: 16-bit color, with the class in red.

    The download has no split. ``train`` and ``val`` are RobustNet's.
    """

    NAME = "synthia"
    SIZES = {"all": 9400, "train": 6580, "val": 2820}
    label_map = LabelMap(
        build_id_table(23, 3, 4, 2, 21, 5, 7, 15, 9, 6, 16, 1, 10, 17, 8, 18, 19, 20, 12, 11),
        has_source_ids=True,
    )
    id_channel = 0

    def __init__(self, *args: Any, split: str = "all", **kwargs: Any) -> None:
        super().__init__(*args, split=split, **kwargs)

    @override
    def find_files(self) -> tuple[Files, Files]:
        labels = find_directories(self.root, ["GT/LABELS"])
        image_files = index_files(find_directories(self.root, ["RGB"]), IMAGE_SUFFIXES)
        label_files = index_files(labels, LABEL_SUFFIXES, skip=["_labelTrainIds"])
        if self.split != "all":
            keys = {f"{i:07d}" for i in read_split_ids(self.NAME, self.split, range(9400), ["val"])}
            image_files, label_files = (
                {key: paths[key] for key in keys & paths.keys()}
                for paths in (image_files, label_files)
            )
        self.label_map = select_label_map(
            label_files, self.label_map, id_channel=0, absent_train_ids=_ABSENT_TRAIN_IDS
        )
        return image_files, label_files
