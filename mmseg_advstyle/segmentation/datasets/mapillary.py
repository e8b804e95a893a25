"""Mapillary Vistas (Neuhold, Ollmann, Rota Bulo and Kontschieder, ICCV 2017)."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np
from mmseg.registry import DATASETS
from PIL import Image

from ...data.discovery import IMAGE_SUFFIXES, LABEL_SUFFIXES, find_directories, index_files
from ...errors import InputError
from .base import DomainDataset, Files
from .cache import Pair
from .cityscapes_classes import build_id_table
from .label_conventions import select_label_map
from .label_map import Color, LabelMap

# RobustNet's and HRDA's table for the 66 classes of v1.2.
_ID_GROUPS: list[int | tuple[int, ...]] = [
    (13, 24, 41),
    (2, 15),
    17,
    6,
    3,
    (45, 47),
    48,
    50,
    30,
    29,
]
_ID_GROUPS += [27, 19, (20, 21, 22), 55, 61, 54, 58, 57, 52]
_ID_TABLE = build_id_table(66, *_ID_GROUPS)
_CROP_SIZE = 1536
_MAX_CITYSCAPES_ID = 34


@DATASETS.register_module()
class Mapillary(DomainDataset):
    """``<split>/images`` with the v1.2 labels, from either archive.

    Args:
        protocol: ``robustnet`` resizes image and label to height 1536 and keeps the central 1536
            columns, as was done for the paper's scores. A narrower image is not cropped.
        *args, **kwargs: See :class:`DomainDataset`.
    """

    NAME = "mapillary"
    SIZES = {"train": 18000, "val": 2000}

    def __init__(self, *args: Any, protocol: str = DomainDataset.protocol, **kwargs: Any) -> None:
        if protocol not in (DomainDataset.protocol, "robustnet"):
            raise InputError(
                f"protocol must be {DomainDataset.protocol!r} or 'robustnet', got {protocol!r}."
            )
        self.protocol = protocol
        super().__init__(*args, **kwargs)

    @override
    def find_files(self) -> tuple[Files, Files]:
        split = {"train": "training", "val": "validation"}[self.split]
        images = find_directories(self.root, [f"{split}/images"])
        labels = find_directories(self.root, [f"{split}/v1.2/labels", f"{split}/labels"])
        source_map = LabelMap(
            _ID_TABLE, _read_color_table(images[0].parent.parent), has_source_ids=True
        )
        image_files = index_files(images, IMAGE_SUFFIXES)
        label_files = index_files(labels, LABEL_SUFFIXES, skip=["_labelTrainIds"])
        self.label_map = select_label_map(
            label_files, source_map, max_converted_id=_MAX_CITYSCAPES_ID
        )
        return image_files, label_files

    @override
    def read_pair(self, info: Mapping[str, Any]) -> Pair:
        image, label = super().read_pair(info)
        if self.protocol != "robustnet":
            return image, label
        width = label.shape[1] * _CROP_SIZE // label.shape[0]
        left = max(round((width - _CROP_SIZE) / 2), 0)

        def resize_and_crop(pixels: np.ndarray, method: Image.Resampling) -> np.ndarray:
            resized = Image.fromarray(pixels).resize((width, _CROP_SIZE), method)
            return np.array(resized.crop((left, 0, min(left + _CROP_SIZE, width), _CROP_SIZE)))

        image = resize_and_crop(image, Image.Resampling.BICUBIC)
        return image, resize_and_crop(label, Image.Resampling.NEAREST)


def _read_color_table(root: Path) -> dict[Color, int]:
    """Read the class of each color from the archive's config, for labels saved as RGB."""
    for path in (root / "config_v1.2.json", root / "config.json"):
        if path.is_file():
            try:
                colors = [
                    tuple(label["color"]) for label in json.loads(path.read_bytes())["labels"]
                ]
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path} is corrupt ({error!r}). Restore or remove it.") from error
            if len(colors) == 66:
                return {color: _ID_TABLE[raw_id] for raw_id, color in enumerate(colors)}
    return {}
