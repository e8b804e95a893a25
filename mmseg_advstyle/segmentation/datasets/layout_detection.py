"""Recognizing the layout of a custom data directory."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ...data.discovery import (
    IMAGE_SUFFIXES,
    LABEL_SUFFIXES,
    SampleKeys,
    describe_directory,
    find_directories,
    index_files,
    walk_files,
)
from ...data.holdout import find_directory_subset, find_subset
from ...data.sample_lists import normalize_file_name
from ...errors import InputError
from .annotations.exports import read_export
from .label_names import is_label_name, match_label_names
from .layout import Layout

_IMAGE_DIRECTORIES = ("images", "image", "imgs", "img", "JPEGImages")
_LABEL_DIRECTORIES = ("labels", "masks", "label", "mask", "gt", "annotations")
_VOC_DIRECTORIES = ("SegmentationClass", "*/SegmentationClass")


def detect_layout(
    path: Path,
    *,
    images: str | None = None,
    labels: str | None = None,
    label_tag: str = "",
    subset: str | None = None,
) -> Layout:
    """Find the images and labels of a directory or of one annotation file.

    The first of these applies: a directory of masks beside one of images; Pascal VOC; annotation
    files; directories of the first kind named ``train``, ``val`` and ``test``; masks beside their
    images.

    Args:
        path: The directory or file.
        images: The name of the image directory, for masks.
        labels: The name of the mask directory.
        label_tag: The suffix that a mask's name adds to its image's. By default it is inferred.
        subset: Allows to skip the files of the other subsets.

    Raises:
        InputError: No layout matches, or an annotation file is invalid.
    """
    if path.is_file():
        root = path.absolute().parent
        root = root.parent if root.name.lower() == "annotations" else root
        is_document = path.suffix.lower() in (".json", ".xml")
        if layout := is_document and read_export(root, path.absolute(), subset):
            return layout
        raise InputError(
            f"{path} is not a COCO, LabelMe or CVAT annotation file. Give one of those, or a "
            "directory. Extract an archive first."
        )
    image_names = [images] if images else _IMAGE_DIRECTORIES
    if layout := _read_mask_directories(path, image_names, labels, label_tag):
        return layout
    if voc_directories := _try_find_directories(path, _VOC_DIRECTORIES, nested=True):
        return _read_voc(voc_directories, label_tag)
    if path.is_dir() and (
        layout := read_export(path, None, subset)
        or _read_subset_directories(path, label_tag)
        or _read_mixed(path, label_tag)
    ):
        return layout
    if label_directories := _try_find_directories(path, _LABEL_DIRECTORIES[:2]):
        image_directories = find_directories(path, image_names[:1], nested=False)
        return _read_masks(path, image_directories, label_directories, label_tag)  # names the cause
    raise InputError(
        f"Expected {path / 'images'} and {path / 'labels'}, or an export in COCO, LabelMe, CVAT or "
        f"Pascal VOC format{f' with a {subset} subset' if subset else ''}, but "
        f"{describe_directory(path)}. Extract or link the data set there, or set its `data_root`."
    )


def _try_find_directories(root: Path, names: Sequence[str], *, nested: bool = False) -> list[Path]:
    with suppress(InputError):
        return find_directories(root, names, nested=nested)
    return []


def _find_mask_directories(root: Path, name: str | None) -> list[Path]:
    if name:
        return find_directories(root, [name], nested=False)
    for candidate in _LABEL_DIRECTORIES:
        directories = _try_find_directories(root, [candidate])
        names = (name.lower() for directory in directories for name, _ in walk_files(directory))
        # COCO's `annotations` also has the PNG files of its panoptic and stuff tasks.
        if candidate == "annotations" and any(root.glob("[aA]nnotations/*.json")):
            break
        if any(name.endswith(LABEL_SUFFIXES) for name in names):
            return directories
    return []


def _read_mask_directories(
    root: Path, image_names: Sequence[str], label_name: str | None, label_tag: str
) -> Layout | None:
    label_directories = _find_mask_directories(root, label_name)
    if not label_directories or not (label_name or _try_find_directories(root, image_names)):
        return None
    image_directories = find_directories(root, image_names, nested=False)
    return _read_masks(root, image_directories, label_directories, label_tag)


def _read_subset_directories(root: Path, label_tag: str) -> Layout | None:
    images: dict[str, str] = {}
    labels: dict[str, str] = {}
    for directory in _try_find_directories(root, ["*"]):
        name = directory.name.lower()
        if find_subset([name]) and (
            layout := _read_mask_directories(directory, _IMAGE_DIRECTORIES, None, label_tag)
        ):
            images |= {f"{name}/{key}": path for key, path in layout.images.items()}
            labels |= {f"{name}/{key}": path for key, path in layout.labels.items()}
    return _pair_masks(root, images, labels) if labels else None


def _read_masks(root: Path, images: list[Path], labels: list[Path], label_tag: str) -> Layout:
    if images == labels and not label_tag:
        raise InputError(f"Images and labels are both in {images[0]}. Give a `label_tag`.")
    excluded_endings = [label_tag] if images == labels else []
    return _pair_masks(
        root,
        index_files(images, IMAGE_SUFFIXES, flat=False, skip=excluded_endings),
        index_files(labels, LABEL_SUFFIXES, [label_tag], flat=False),
    )


def _read_mixed(root: Path, label_tag: str) -> Layout | None:
    """Read masks that are beside their images, and are named like ``a_mask.png``."""
    images: dict[str, str] = {}
    labels: dict[str, str] = {}
    duplicates = []
    for name, path in sorted(walk_files(root)):
        key, suffix = os.path.splitext(normalize_file_name(name))
        has_tag = label_tag and key.endswith(normalize_file_name(label_tag))
        is_label = has_tag if label_tag else is_label_name(os.path.basename(key))
        if suffix in (LABEL_SUFFIXES if is_label else IMAGE_SUFFIXES):
            first_path = (labels if is_label else images).setdefault(key, path)
            duplicates += [f"{first_path} and {path}"] if first_path != path else []
    layout = _pair_masks(root, images, labels)
    if layout.name_pattern and duplicates:
        raise InputError(f"{duplicates[0]} name the same sample. Remove one.")
    return layout if layout.name_pattern else None


def _pair_masks(root: Path, images: dict[str, str], labels: dict[str, str]) -> Layout:
    labels, name_pattern = match_label_names(images, labels)
    subsets = {key: find_directory_subset(key) for key in images | labels}
    return Layout("mask", root, images, labels, subsets, name_pattern=name_pattern)


def _read_voc(label_directories: list[Path], label_tag: str) -> Layout:
    if len(label_directories) > 1:
        first, second = (directory.parent for directory in label_directories[:2])
        raise InputError(f"{first} and {second} are both Pascal VOC directories. Give one of them.")
    root = label_directories[0].parent
    image_directories = find_directories(root, ["JPEGImages", "images"], nested=False)
    layout = _read_masks(root, image_directories, label_directories, label_tag)
    layout.format_name, layout.label_map_file = "Pascal VOC", find_file(root, r"labelmap\.txt")
    sample_keys = SampleKeys(layout.images)
    for directory in _try_find_directories(root, ["ImageSets/Segmentation"]):
        for subset, pattern in (("test", "test(ing)?"), ("val", "val(id(ation)?)?")):
            if path := find_file(directory, rf"{pattern}\.txt"):
                layout.subsets |= dict.fromkeys(sample_keys.read_split_file(path), subset)
    return layout


def find_file(directory: Path, pattern: str) -> Path | None:
    """Return the first file in ``directory`` whose name matches a case-insensitive expression."""
    paths = (path for path in directory.iterdir() if re.fullmatch(pattern, path.name, re.I))
    return min(filter(Path.is_file, paths), default=None)
