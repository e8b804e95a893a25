"""ACDC, streets in adverse conditions (Sakaridis, Dai and Van Gool, ICCV 2021)."""

from pathlib import Path
from typing import Any, override

from mmseg.registry import DATASETS

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from ...errors import InputError
from .base import DomainDataset, Files

_VAL_SIZES = {"fog": 100, "night": 106, "rain": 100, "snow": 100}


@DATASETS.register_module()
class ACDC(DomainDataset):
    """``rgb_anon/<condition>/<split>`` and ``gt/<condition>/<split>``, or both flattened.

    Args:
        condition: Only ``fog``, ``night``, ``rain`` or ``snow``. By default all.
        *args, **kwargs: See :class:`DomainDataset`.
    """

    NAME = "acdc"
    SIZES = {"train": 1600, "val": 406}

    def __init__(self, *args: Any, condition: str | None = None, **kwargs: Any) -> None:
        if condition is not None:
            if condition not in _VAL_SIZES:
                raise InputError(
                    f"ACDC has no condition {condition!r}. Use {', '.join(_VAL_SIZES)}."
                )
            self.SIZES = {"train": 400, "val": _VAL_SIZES[condition]}
        self.condition = condition
        super().__init__(*args, **kwargs)

    def find_images(self, split: str) -> Files:
        """Return the image paths of ``split``, which need not have labels."""
        return index_files(self._find_directories("rgb_anon", split), IMAGE_SUFFIXES, ["_rgb_anon"])

    @override
    def find_files(self) -> tuple[Files, Files]:
        images, labels = self.find_images(self.split), self._find_directories("gt", self.split)
        return images, index_files(labels, LABEL_SUFFIXES, ["_gt_labelTrainIds"])

    @override
    def load_data_list(self) -> list[dict[str, Any]]:
        samples = super().load_data_list()
        if self.condition:  # the metric also scores the frames of all conditions together
            self._metainfo["domains"][self.name]["pool"] = self.NAME
        return samples

    def _find_directories(self, parent: str, split: str) -> list[Path]:
        flattened = [] if self.condition else [f"{parent}/{split}"]
        return find_directories(
            self.root, [f"{parent}/{self.condition or '*'}/{split}", *flattened]
        )
