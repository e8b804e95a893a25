"""A segmentation data set of images with masks, or with the annotations of a labeling tool."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, override

import numpy as np
from mmengine.logging import print_log
from mmseg.registry import DATASETS

from ...core.structures import IGNORE_INDEX
from ...data.base import get_default_name
from ...data.holdout import SUBSETS
from ...data.image_files import read_header
from ...errors import InputError
from ...reports.images import generate_palette
from .annotations.categories import find_background_index, map_categories
from .annotations.shapes import Annotation, has_no_area, rasterize_annotation
from .base import DomainDataset, Files
from .cityscapes_classes import CLASSES, PALETTE, TRAIN_IDS
from .label_map import MAX_CLASSES, LabelMap
from .label_map_files import parse_label_map
from .layout import Layout
from .layout_detection import detect_layout


@DATASETS.register_module()
class SegFolder(DomainDataset):
    """Custom data: ``images/`` and ``labels/``, or a COCO, LabelMe, CVAT or Pascal VOC export.

    Args:
        data_root: The directory, or one annotation file. Its name is the default domain name.
        classes: The class names. By default the 19 of Cityscapes.
        palette: An RGB color for each class. Masks may be saved in these colors.
        label_map: ``{id or color: class name or 'ignore'}``, or a file of such lines. By default
            a mask contains class indices, and 255 is ignored.
        images: The name of the image directory. By default ``images`` or a similar name.
        labels: The name of the mask directory. By default ``labels`` or a similar name.
        label_tag: The suffix that a mask's name adds to its image's, such as ``_mask``. By
            default it is inferred.
        subset: ``train``, ``val`` or ``test``, as the directory defines it. By default all samples.
        background: The class of the pixels outside all shapes, or ``ignore``. By default the class
            named ``background``.
        category_map: ``{category of shapes: class name or 'ignore'}``. The key ``*`` matches each
            other category that is not a class.
        **kwargs: See :class:`DomainDataset`.

    Attributes:
        category_indices: The class index of each category that the shapes have, if it is known.
        background_index: The class index outside all shapes, or ``None`` for masks.
        annotation_warnings: The shapes that are skipped or approximated.
    """

    EXIF_FALLBACK: str | None = None

    def __init__(
        self,
        data_root: str | Path,
        *,
        classes: Sequence[str] = CLASSES,
        palette: Sequence[Sequence[int]] | None = None,
        label_map: Mapping[Any, Any] | str | None = None,
        images: str | None = None,
        labels: str | None = None,
        label_tag: str = "",
        subset: str | None = None,
        background: str | None = None,
        category_map: Mapping[str, str] | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(classes, str) or not 2 <= len(set(classes)) == len(classes) <= MAX_CLASSES:
            raise InputError(f"`classes` must list 2 to {MAX_CLASSES} unique names, got {classes}.")
        classes = tuple(map(str, classes))
        if palette is not None and [len(color) for color in palette] != [3] * len(classes):
            raise InputError(
                f"`palette` must contain one RGB color for each of {len(classes)} classes."
            )
        if subset not in (None, *SUBSETS):
            raise InputError(f"subset must be one of {', '.join(SUBSETS)}, got {subset!r}.")
        self.NAME = get_default_name(data_root)
        self.directory_names = images, labels
        self.label_tag = label_tag
        self.subset = subset
        self.background, self.category_map = background, dict(category_map or {})
        self.category_indices: dict[str, int] = {}
        self.annotation_warnings: list[str] = []
        self.background_index: int | None = None
        self._annotations: dict[str, Annotation] = {}
        self._label_map_source = label_map
        self.reads_plain_ids = label_map is None
        if palette is None and classes == CLASSES:
            self.label_map, palette = TRAIN_IDS, PALETTE
        else:
            colors = {(r, g, b): index for index, (r, g, b) in enumerate(palette or ())}
            self.label_map = LabelMap({i: i for i in (*range(len(classes)), IGNORE_INDEX)}, colors)
        palette = [list(color) for color in palette or generate_palette(len(classes))]
        super().__init__(data_root, metainfo=dict(classes=classes, palette=palette), **kwargs)

    @override
    def find_files(self) -> tuple[Files, Files]:
        images, labels = self.directory_names
        layout = detect_layout(
            self.root, images=images, labels=labels, label_tag=self.label_tag, subset=self.subset
        )
        if self.subset and not layout.list_keys(self.subset):
            raise InputError(f"{self.root} has no {self.subset} subset. Remove `subset`.")
        if layout.annotations:
            self._use_annotations(layout)
        elif (setting := self._label_map_source) is not None:
            source = setting if isinstance(setting, Mapping) else self.resolve_path(setting)
            self.label_map = parse_label_map(source, self._metainfo["classes"])
        elif layout.label_map_file:
            self.label_map = parse_label_map(layout.label_map_file, self._metainfo["classes"])
            self.reads_plain_ids = False
        image_paths, label_paths = (
            {key: path for key, path in paths.items() if layout.is_in(key, self.subset)}
            for paths in (layout.images, layout.labels)
        )
        return image_paths, label_paths

    def _use_annotations(self, layout: Layout) -> None:
        classes = self._metainfo["classes"]
        self._annotations, self.annotation_warnings = layout.annotations, layout.warnings
        self.background_index = find_background_index(classes, self.background)
        self.category_indices = map_categories(
            layout.list_used_categories(), classes, self.category_map, self.background_index
        )
        self.reads_plain_ids = False
        self.EXIF_FALLBACK = "upright"  # as these tools display an image

    @property
    @override
    def label_fingerprint(self) -> str:
        if self.background_index is None:
            return super().label_fingerprint
        tables = self.background_index, sorted(self.category_indices.items())
        return hashlib.sha256(ascii(tables).encode()).hexdigest()[:12]

    @override
    def load_data_list(self) -> list[dict[str, Any]]:
        data_list = super().load_data_list()
        annotations, self._annotations = self._annotations, {}  # the data list is serialized
        if not annotations:
            return data_list
        if missing := [annotations[info["key"]] for info in data_list if not info["img_path"]]:
            raise InputError(
                f"{missing[0].describe_entry()}: the image is missing ({len(missing):,} of "
                f"{len(data_list):,} are). Export the images too, and give a directory that "
                "contains them and the annotations; or add the names to the data set's `exclude`."
            )
        for info in data_list:
            annotation = annotations[info["key"]]
            if not all(annotation.size):
                header = read_header(info["img_path"])
                orientation = 1 if self.exif == "stored" else header.orientation
                annotation = annotation._replace(size=header.get_size(orientation))
            info["annotation"] = annotation
            self.annotation_warnings += [
                f"{annotation.describe_entry(shape)}: the polygon is degenerate, with no area"
                for shape in filter(has_no_area, annotation.shapes)
            ]
        if warnings := self.annotation_warnings:
            note = f" (and {len(warnings) - 1:,} more; see `advstyle check`)" * (len(warnings) > 1)
            print_log(f"{self.name}: {warnings[0]}{note}", "current", logging.WARNING)
        return data_list

    @override
    def read_label_size(self, info: Mapping[str, Any]) -> tuple[tuple[int, int], int]:
        if "annotation" not in info:
            return super().read_label_size(info)
        annotation, header = info["annotation"], read_header(info["img_path"])
        if annotation.size not in (header.get_size(1), header.get_size(header.orientation)):
            raise InputError(
                f"{annotation.describe_entry()}: its size is stated as {annotation.size[0]}x"
                f"{annotation.size[1]}, but {info['img_path']} is {header.width}x{header.height}. "
                "Use the image that was annotated, or add it to the data set's `exclude`."
            )
        return annotation.size, 1

    @override
    def read_label(self, info: Mapping[str, Any]) -> np.ndarray:
        if self.background_index is None:
            return super().read_label(info)
        self.read_label_size(info)  # before a label of that size is allocated
        return rasterize_annotation(
            info["annotation"], self.category_indices, self.background_index
        )
