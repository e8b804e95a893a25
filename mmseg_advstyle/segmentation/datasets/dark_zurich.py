"""Dark Zurich, streets at night (Sakaridis, Dai and Van Gool, ICCV 2019)."""

from typing import override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from .base import DomainDataset, Files


@DATASETS.register_module()
class DarkZurich(DomainDataset):
    """``rgb_anon/val/night`` and ``gt/val/night``. The daytime views in ``val_ref`` are skipped."""

    NAME = "dark_zurich"
    SIZES = {"val": 50}

    def find_images(self, split: str) -> Files:
        """Return the image paths of ``split``, which need not have labels."""
        directories = find_directories(self.root, [f"rgb_anon/{split}/night"])
        return index_files(directories, IMAGE_SUFFIXES, ["_rgb_anon"])

    @override
    def find_files(self) -> tuple[Files, Files]:
        images = self.find_images(self.split)
        labels = find_directories(self.root, [f"gt/{self.split}/night"])
        return images, index_files(labels, LABEL_SUFFIXES, ["_gt_labelTrainIds"])
