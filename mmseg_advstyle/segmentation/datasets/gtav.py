"""GTAV (Richter, Vineet, Roth and Koltun, ECCV 2016)."""

from typing import override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from .base import DomainDataset, Files
from .cityscapes_classes import LABEL_IDS
from .label_conventions import select_label_map
from .split_lists import read_split_ids


def read_official_split(split: str) -> set[int]:
    """Return the image ids of a split."""
    return read_split_ids("gtav", split, range(1, 24967), ("val", "test"))


@DATASETS.register_module()
class GTAV(DomainDataset):
    """``images/00001.png`` and ``labels/00001.png``, whose palette indices are Cityscapes ids.

    In pairs 20801 to 20860, none of them in ``train``, the label is resized to the image.
    """

    NAME = "gtav"
    SIZES = {"train": 12403, "val": 6382, "test": 6181, "all": 24966}
    label_map = LABEL_IDS

    @override
    def find_files(self) -> tuple[Files, Files]:
        keys = {f"{image_id:05d}" for image_id in read_official_split(self.split)}
        images = index_files(find_directories(self.root, ["images"]), IMAGE_SUFFIXES)
        labels = index_files(find_directories(self.root, ["labels"]), LABEL_SUFFIXES)
        labels = {key: labels[key] for key in keys & labels.keys()}
        self.label_map = select_label_map(labels, LABEL_IDS)
        return {key: images[key] for key in keys & images.keys()}, labels

    @override
    def allows_label_resize(self, key: str) -> bool:
        return 20801 <= int(key) <= 20860
