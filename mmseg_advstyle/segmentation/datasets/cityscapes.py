"""Cityscapes (Cordts et al., CVPR 2016), and its foggy version (Sakaridis et al., IJCV 2018)."""

from pathlib import Path
from typing import Any, override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from ...errors import InputError
from .base import DomainDataset, Files
from .cityscapes_classes import LABEL_IDS
from .label_conventions import select_label_map

_FOG_BETAS = (0.005, 0.01, 0.02)


@DATASETS.register_module()
class Cityscapes(DomainDataset):
    """``leftImg8bit/<split>/<city>`` and the ``*_labelIds.png`` in ``gtFine/<split>/<city>``."""

    NAME = "cityscapes"
    SIZES = {"train": 2975, "val": 500}
    label_map = LABEL_IDS

    def find_images(self, split: str) -> Files:
        """Return the image paths of ``split``, which need not have labels."""
        directories = find_directories(self.root, [f"leftImg8bit/{split}"])
        return index_files(directories, IMAGE_SUFFIXES, ["_leftImg8bit"])

    @override
    def find_files(self) -> tuple[Files, Files]:
        image_files = self.find_images(self.split)
        labels = find_directories(self.root, [f"gtFine/{self.split}"])
        label_files = index_files(labels, LABEL_SUFFIXES, ["_gtFine_labelIds"])
        self.label_map = select_label_map(label_files, LABEL_IDS)
        return image_files, label_files


@DATASETS.register_module()
class FoggyCityscapes(Cityscapes):
    """``leftImg8bit_foggy/<split>/<city>``, beside Cityscapes' ``gtFine``.

    Args:
        data_root: By default ``data/cityscapes``.
        beta: The fog's attenuation coefficient: 0.005, 0.01 or 0.02, the densest.
        **kwargs: See :class:`DomainDataset`.
    """

    NAME = "foggy_cityscapes"

    def __init__(
        self, data_root: str | Path = "data/cityscapes", *, beta: float = 0.02, **kwargs: Any
    ) -> None:
        if beta not in _FOG_BETAS:
            raise InputError(f"FoggyCityscapes: beta must be one of {_FOG_BETAS}, got {beta!r}.")
        self.beta = beta
        super().__init__(data_root, **kwargs)

    @override
    def find_images(self, split: str) -> Files:
        directories = find_directories(self.root, [f"leftImg8bit_foggy/{split}"])
        return index_files(directories, IMAGE_SUFFIXES, [f"_leftImg8bit_foggy_beta_{self.beta}"])
