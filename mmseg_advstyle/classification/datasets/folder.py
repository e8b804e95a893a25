"""A classification data set with one directory for each class."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, override

from mmpretrain.registry import DATASETS

from ...data.class_directories import read_class_directories
from ...data.class_names import ClassIndex, find_duplicate_names, fold_case, fold_separators
from ...data.discovery import IMAGE_SUFFIXES, describe_directory
from ...data.sample_lists import SPLIT_NAMES, normalize_path, read_image_list
from ...errors import InputError
from .base import ClassDataset, SampleIndex

VALIDATION_STRIDE = 10


class ImageRecord(NamedTuple):
    """An image file. Its ``name`` is ``<class directory>/<relative path>``."""

    label: int
    name: str
    path: str


class SplitFileMatch(NamedTuple):
    """The images that a split file lists, and its paths that match no image."""

    records: list[ImageRecord]
    missing_paths: list[str]

    def update_index(self, index: SampleIndex) -> None:
        """Record the expected count and the missing files in ``index``."""
        index.expected_count = len(self.records) + len(self.missing_paths)
        if missing := self.missing_paths:
            index.notes.append(f"lacks {len(missing)} images of its list, such as {missing[0]}.")


def match_split_file(records: Sequence[ImageRecord], path: Path) -> SplitFileMatch:
    """Select the ``records`` that the split file at ``path`` lists.

    The file's labels are ignored, since lists count classes from 0 or from 1 inconsistently.
    """
    records_by_name = {normalize_path(record.name): record for record in records}
    listed_paths = {
        next((key for key in entry.iter_candidate_paths() if key in records_by_name), entry.path)
        for entry in read_image_list(path, IMAGE_SUFFIXES)
    }
    selected_records = [record for key, record in records_by_name.items() if key in listed_paths]
    if not selected_records:
        raise InputError(
            f"{path} lists none of the images, such as {records[0].path}. Its lines must end "
            "their paths in <class>/<file>."
        )
    return SplitFileMatch(selected_records, sorted(listed_paths - records_by_name.keys()))


@DATASETS.register_module()
class ClassFolder(ClassDataset):
    """``<data_root>/<class>/``, each with its images at any depth.

    Args:
        data_root: The parent of the class directories. Its name is the default domain name.
        classes: The class names, in the order of the model's outputs. Directories are matched by
            name, in any letter case. A class may lack a directory, but each directory of images
            must be a class. By default the sorted directory names.
        skip: The directories to exclude.
        split: ``all``; ``val``, which is every tenth image of each class; or the rest, ``train``.
        split_file: A list of the images to use, as ``<class>/<file>``. It overrides ``split``.
        **kwargs: See :class:`ClassDataset`.
    """

    SPLITS = ("all", "train", "val")
    SOURCE_SPLITS = dict(split="train"), dict(split="val")
    SCANS_ROOT = True

    def __init__(
        self,
        data_root: str | Path,
        *,
        classes: Sequence[str] | None = None,
        skip: Sequence[str] = (),
        split: str = "all",
        split_file: str | None = None,
        **kwargs: Any,
    ) -> None:
        if classes is not None:
            classes = [classes] if isinstance(classes, str) else list(map(str, classes))
            if not 2 <= len(set(map(fold_separators, classes))) == len(classes):
                raise InputError(f"`classes` must list at least two different names: {classes}.")
        self.NAME = Path(data_root).absolute().name
        self.classes, self.split_file = classes, split_file
        self.excluded_directories = [skip] if isinstance(skip, (str, int)) else list(skip)
        super().__init__(data_root, split=split, **kwargs)

    @override
    def build_index(self) -> SampleIndex:
        directory = self._find_image_directory()
        images, notes = read_class_directories(directory, self.excluded_directories)
        if len(images) < (1 if self.classes else 2):
            raise InputError(
                f"Expected a directory of images for each class, but "
                f"{'; '.join([describe_directory(directory), *notes]).rstrip('.')}. Set "
                "`data_root` to the parent of the class directories."
            )
        index = SampleIndex(self.classes or list(images), notes=notes)
        records = [
            ImageRecord(label, f"{class_name}/{name}", path)
            for class_name, label in self._assign_labels(directory, list(images)).items()
            for name, path in images[class_name].items()
        ]
        records.sort(key=lambda record: (record.label, normalize_path(record.name), record.name))
        records = self._select_split(records, index)
        index.labels = [record.label for record in records]
        index.names = [record.name for record in records]
        index.images = [record.path for record in records]
        return index

    def _find_image_directory(self) -> Path:
        return self.root

    def _assign_labels(self, directory: Path, names: list[str]) -> dict[str, int]:
        """Return the class index of each of the subdirectories ``names`` of ``directory``."""
        if not self.classes and set(map(fold_case, names)) <= SPLIT_NAMES:
            raise InputError(
                f"The subdirectories of {directory} look like splits: {', '.join(names)}. Set "
                "`data_root` to one of them, or list them in `classes` if they are classes."
            )
        class_index = ClassIndex(self.classes or names)
        labels = {name: i for name in names if (i := class_index.find_index(name)) is not None}
        label_counts = Counter(labels.values())
        duplicates = [name for name, label in labels.items() if label_counts[label] > 1]
        if duplicates := duplicates if self.classes else find_duplicate_names(names):
            raise InputError(
                f"In {directory}, {' and '.join(duplicates)} name one class. Merge or rename them."
            )
        if unknown_names := [name for name in names if name not in labels]:
            raise InputError(
                f"{directory} has the subdirectories {unknown_names}, which are none of the "
                f"classes {self.classes}. Rename them, or give the data set skip={unknown_names}."
            )
        return labels

    def _select_split(self, records: list[ImageRecord], index: SampleIndex) -> list[ImageRecord]:
        """Return the records of ``split``, and add its expected count and notes to ``index``."""
        if self.split_file:
            match = match_split_file(records, self.resolve_path(self.split_file))
            match.update_index(index)
            return match.records
        if self.split == "all":
            return records
        class_counts: Counter[int] = Counter()
        selected_records = []
        for record in records:
            class_counts[record.label] += 1
            if (class_counts[record.label] % VALIDATION_STRIDE == 0) == (self.split == "val"):
                selected_records.append(record)
        return selected_records
