"""UrbanSyn, photorealistic synthetic streets (Gómez et al., 2023)."""

from typing import Any, override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from .base import DomainDataset, Files
from .cityscapes_classes import COLORS, build_id_table
from .label_map import LabelMap


@DATASETS.register_module()
class UrbanSyn(DomainDataset):
    """``rgb/rgb_0001.png`` and ``ss/ss_0001.png``, which contains train ids, with 19 as void."""

    NAME = "urbansyn"
    SIZES = {"all": 7539}
    label_map = LabelMap(build_id_table(20, *range(19)), COLORS)

    def __init__(self, *args: Any, split: str = "all", **kwargs: Any) -> None:
        super().__init__(*args, split=split, **kwargs)

    @override
    def find_files(self) -> tuple[Files, Files]:
        def index_directory(name: str, suffixes: tuple[str, ...]) -> Files:
            directories = find_directories(self.root, [name])
            paths = index_files(directories, suffixes, skip=["_labelTrainIds"])
            return {key.removeprefix(f"{name}_"): path for key, path in paths.items()}

        return index_directory("rgb", IMAGE_SUFFIXES), index_directory("ss", LABEL_SUFFIXES)
