"""The reader of data sets that have one directory of images for each class."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from .class_names import ClassIndex, fold_separators
from .discovery import IMAGE_SUFFIXES, format_unsupported_files_warning, walk_files


class ClassDirectories(NamedTuple):
    """The images in the subdirectories of one directory.

    Attributes:
        images: For each subdirectory with images, the path of each image by its name relative to
            that subdirectory. Both levels are sorted.
        notes: Warnings about the images that were skipped.
    """

    images: dict[str, dict[str, str]]
    notes: list[str]


def read_class_directories(directory: Path, exclude: Iterable[str] = ()) -> ClassDirectories:
    """List the images at any depth below each subdirectory of ``directory``.

    Args:
        directory: The parent of the class directories. If it is missing, the result is empty.
        exclude: The subdirectories to skip, in any spelling.
    """
    files = sorted(walk_files(str(directory))) if directory.is_dir() else []
    entries = sorted({name.partition("/")[0] for name, _ in files}, key=_get_sort_key)
    indices = map(ClassIndex(entries).find_index, exclude)
    excluded = {entries[index] for index in indices if index is not None}
    files = [(name, path) for name, path in files if name.partition("/")[0] not in excluded]

    images: dict[str, dict[str, str]] = {entry: {} for entry in entries}
    unlabeled = []
    for name, path in files:
        if name.lower().endswith(IMAGE_SUFFIXES):
            entry, _, relative_name = name.partition("/")
            if relative_name:
                images[entry][relative_name] = path
            else:
                unlabeled.append(name)
    notes = list(filter(None, [format_unsupported_files_warning(name for name, _ in files)]))
    if unlabeled:
        notes.append(
            f"skipped {len(unlabeled):,} images in no class directory: {unlabeled[0]}, ..."
        )
    return ClassDirectories({entry: paths for entry, paths in images.items() if paths}, notes)


def _get_sort_key(name: str) -> tuple[str, str]:
    return fold_separators(name), name
