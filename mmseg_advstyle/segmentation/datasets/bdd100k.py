"""The 10K segmentation subset of BDD100K (Yu et al., CVPR 2020)."""

from typing import override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from .base import DomainDataset, Files

_IMAGE_PATHS = ("images/10k", "seg/images", "10k", "images")
_LABEL_PATHS = (
    *(f"labels/{task}/masks" for task in ("sem_seg", "semseg")),
    "seg/labels",
    "labels",
    *(f"labels/{task}/colormaps" for task in ("sem_seg", "semseg")),
)


@DATASETS.register_module()
class BDD100K(DomainDataset):
    """Either release, or a mix of the two. Masks are preferred to colormaps."""

    NAME = "bdd100k"
    SIZES = {"train": 7000, "val": 1000}

    @override
    def find_files(self) -> tuple[Files, Files]:
        images = find_directories(self.root, [f"{parent}/{self.split}" for parent in _IMAGE_PATHS])
        labels = find_directories(self.root, [f"{parent}/{self.split}" for parent in _LABEL_PATHS])
        return (
            index_files(images, IMAGE_SUFFIXES),
            index_files(labels, LABEL_SUFFIXES, ["_train_id", ""], skip=["_train_color"]),
        )
