"""Data sets of signs on disk: GTSRB, and a user's class directories."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, override

import torch
from mmengine.registry import DATASETS

from ...data.class_directories import read_class_directories
from ...data.class_names import ClassIndex, normalize_class_name
from ...data.discovery import describe_directory, find_directories
from ...data.sample_lists import normalize_path
from ...data.streams import list_image_files
from ...errors import InputError
from .images import DEFAULT_BOX, Box, Letterbox, read_rgb, to_tensor
from .prototypes import read_prototypes
from .structures import Prototypes, SignSamples
from .tables import Row, read_table


class SignRecord(NamedTuple):
    """One image file, with its class name, its sign's box and the physical sign that it shows."""

    path: str
    label: str
    box: Box
    track: str


class SignDataset(ABC):
    """A directory layout. ``notes`` lists the files that were absent or skipped."""

    def __init__(self, data_root: str | Path, prototypes: str | Path | None = None) -> None:
        self.root = Path(data_root).expanduser()
        self.prototype_directory = prototypes and Path(prototypes).expanduser()
        self.notes: list[str] = []

    @abstractmethod
    def list_records(self, split: str) -> list[SignRecord]:
        """Return the image files of the split ``train`` or ``test``."""

    def read_prototypes(self, size: int) -> Prototypes:
        """Read each class's prototype at ``size`` x ``size`` pixels."""
        if self.prototype_directory:
            return read_prototypes(self.prototype_directory, size)
        try:
            directory = find_directories(self.root, ["Meta", "prototypes"])[0]
        except InputError:
            raise InputError(
                f"Found no Meta or prototypes directory: {describe_directory(self.root)}. "
                "Name a directory with a prototype of each class: "
                "--cfg-options data.prototypes=DIRECTORY"
            ) from None
        return read_prototypes(directory, size)

    def read(self, split: str, names: tuple[str, ...], letterbox: Letterbox) -> SignSamples:
        """Decode one split. Labels are indices into ``names``."""
        records = self.list_records(split)
        if not records:
            raise InputError(f"Found no {split} images: {describe_directory(self.root)}.")
        class_index = ClassIndex(names)
        labels = [class_index.find_index(record.label) for record in records]
        for record, label in zip(records, labels):
            if label is None:
                raise InputError(
                    f"{record.path} is of class {record.label}, which has no prototype. Add "
                    f"{record.label}.png to the prototypes, or to a loop with `signs add-class`."
                )
        images, boxes = zip(
            *(letterbox.resize_and_pad(read_rgb(record.path), record.box) for record in records)
        )
        track_ids: dict[tuple[str, str], int] = {}
        return SignSamples(
            to_tensor(images),
            torch.tensor(labels),
            torch.tensor(boxes),
            torch.tensor(
                [
                    track_ids.setdefault((record.label, record.track), len(track_ids))
                    for record in records
                ]
            ),
        )


def _find_tables(directory: Path, pattern: str) -> list[Path]:
    return sorted(p for p in directory.iterdir() if re.fullmatch(rf"{pattern}\.csv", p.name, re.I))


@DATASETS.register_module()
class GTSRB(SignDataset):
    """The German Traffic Sign Recognition Benchmark (Stallkamp et al. 2012).

    It has 43 classes, 39,209 training images in tracks of 30 frames, and 12,630 test images.
    Both the official archives and Kaggle's are read in their extracted layout.
    """

    _DIRECTORIES = {
        "train": ("Final_Training/Images", "GTSRB/Final_Training/Images", "Training", "Train"),
        "test": ("Final_Test/Images", "GTSRB/Final_Test/Images", "Test"),
    }

    @override
    def list_records(self, split: str) -> list[SignRecord]:
        directory = find_directories(self.root, self._DIRECTORIES[split])[0]
        # Official training images have the same names in every class's directory.
        files = {
            (
                normalize_class_name(Path(path).parent.name) if split == "train" else "",
                normalize_path(Path(path).stem),
            ): path
            for path in list_image_files(directory)
        }
        rows: dict[tuple[str, str], Row] = {}
        for row in self._iter_rows(split, directory):
            key = (str(row.label) if split == "train" else "", row.name)
            if (other_row := rows.setdefault(key, row)).label != row.label:
                raise InputError(
                    f"{other_row.location} and {row.location} disagree. Remove one of them."
                )
        if missing_count := len(rows.keys() - files.keys()):
            self.notes.append(
                f"{split}: {missing_count:,} of {len(rows):,} listed images are absent."
            )
        if unlisted_count := len(files.keys() - rows.keys()):
            self.notes.append(
                f"{split}: left out {unlisted_count:,} images that no CSV file lists."
            )
        return [
            SignRecord(files[key], str(row.label), row.box, row.name.rpartition("_")[0] or row.name)
            for key, row in sorted(rows.items())
            if key in files
        ]

    def _iter_rows(self, split: str, directory: Path) -> Iterator[Row]:
        tables = _find_tables(directory.parent, split)
        if not tables and split == "train":
            classes = find_directories(directory, ["*"], nested=False)
            tables = [table for child in classes for table in _find_tables(child, r"GT-\d+")]
        elif not tables:  # the test labels are a separate archive, extracted in any parent
            parents = [p for p in (directory, *directory.parents) if p.is_relative_to(self.root)]
            tables = [
                table for parent in parents for table in _find_tables(parent, "GT-final_test")
            ][:1]
        if not tables:
            expected = (
                "Train.csv or GT-<class>.csv"
                if split == "train"
                else "Test.csv or GT-final_test.csv"
            )
            raise InputError(f"Found no {expected} for {directory}. Unpack it into {self.root}.")
        for table in tables:
            yield from read_table(table)


@DATASETS.register_module()
class SignFolder(SignDataset):
    """A directory for each class, in ``data_root`` itself or in its ``train`` and ``test``.

    Images in one subdirectory of a class show one physical sign, and stay in the same split.
    """

    @override
    def list_records(self, split: str) -> list[SignRecord]:
        directory = find_directories(self.root, [split, "."] if split == "train" else [split])[0]
        excluded = ["meta", "prototypes", "test"]
        prototypes = self.prototype_directory and self.prototype_directory.resolve()
        excluded += [child.name for child in directory.iterdir() if child.resolve() == prototypes]
        images, notes = read_class_directories(directory, excluded)
        self.notes += [f"{split}: {note}" for note in notes]
        return [
            SignRecord(path, class_name, DEFAULT_BOX, relative_name.partition("/")[0])
            for class_name, paths in sorted(images.items())
            for relative_name, path in paths.items()
        ]
