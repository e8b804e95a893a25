"""LoveDA, urban and rural land cover (Wang, Zheng, Ma, Lu and Zhong, NeurIPS 2021)."""

from typing import Any, override

from mmseg.datasets import LoveDADataset
from mmseg.registry import DATASETS

from ...core.structures import IGNORE_INDEX
from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from ...errors import InputError
from .base import DomainDataset, Files
from .label_map import LabelMap

_REGION_SIZES = {"urban": {"train": 1156, "val": 677}, "rural": {"train": 1366, "val": 992}}


@DATASETS.register_module()
class LoveDA(DomainDataset):
    """``<Split>/<Region>/images_png`` and ``masks_png``, with seven classes. The id 0 is ignored.

    Args:
        region: Only ``urban`` or ``rural``. By default both.
        *args, **kwargs: See :class:`DomainDataset`.
    """

    METAINFO = LoveDADataset.METAINFO
    NAME = "loveda"
    SIZES = {"train": 2522, "val": 1669}
    label_map = LabelMap({0: IGNORE_INDEX, **{index + 1: index for index in range(7)}})

    def __init__(self, *args: Any, region: str | None = None, **kwargs: Any) -> None:
        if region is not None:
            if region not in _REGION_SIZES:
                raise InputError(f"LoveDA has no region {region!r}. Use urban or rural.")
            self.SIZES = _REGION_SIZES[region]
        self.region = region
        super().__init__(*args, **kwargs)

    @override
    def find_files(self) -> tuple[Files, Files]:
        parent = f"{self.split}/{self.region or '*'}"
        return (
            index_files(find_directories(self.root, [f"{parent}/images_png"]), IMAGE_SUFFIXES),
            index_files(find_directories(self.root, [f"{parent}/masks_png"]), LABEL_SUFFIXES),
        )
