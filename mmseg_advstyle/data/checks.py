"""The data checks of all tasks: a fast one at start-up, and a complete one for ``check``."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import get_dist_info
from mmengine.registry import DATASETS
from torch import nn

from ..errors import InputError
from .base import NamedDataset, get_sample_paths
from .class_names import are_same_classes
from .domains import (
    list_data_directories,
    list_domain_datasets,
    map_with_progress,
    select_evenly_spaced_indices,
)
from .format_summary import summarize_formats
from .image_files import read_header

SAMPLED_IMAGE_COUNT = 8
_FORMAT_SAMPLE_SIZE = 200
_END_MARKERS = {b"\x89P": b"IEND\xaeB`\x82", b"\xff\xd8": b"\xff\xd9"}
"""The last bytes of a complete PNG and JPEG file, by its first two bytes."""

Preview = tuple[str, np.ndarray]
"""A caption and an RGB thumbnail."""


@dataclass
class DataCheckResult:
    """The findings of a complete data check.

    Attributes:
        problems: The errors that would stop a run.
        notes: The files that a run would skip, and other warnings.
        frequencies: For each domain, the percentage of each class, counted in ``unit``.
        formats: The bit depths and bands of each domain's images and labels.
        unit: ``pixels`` or ``images``.
        overlay_file: The file that shows ``previews``, once it is written.
        previews: One row of thumbnails for each domain.
        directories: The directories that contain the data.
    """

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    frequencies: dict[str, dict[str, float]] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    unit: str = "pixels"
    overlay_file: Path | None = None
    previews: list[list[Preview]] = field(default_factory=list, repr=False)
    directories: list[str] = field(default_factory=list, repr=False)


def _may_be_truncated(path: str, default: bool) -> bool:
    """Return whether a file lacks its end marker, or ``default`` if its format has none."""
    with open(path, "rb") as file:
        if (marker := _END_MARKERS.get(file.read(2))) is None:
            return default
        file.seek(-len(marker), os.SEEK_END)
        return file.read() != marker


class DataChecker[D: NamedDataset](ABC):
    """Checks the data sets of one task. A subclass interprets that task's heads and labels.

    Attributes:
        dataset_class: The base class of the data sets whose files can be checked.
        unit: What the class frequencies count.
        preview_count: The number of thumbnails of each domain.
        class_count_setting: The config key of the heads' class count, for messages.
    """

    dataset_class: type[D]
    unit: str
    preview_count: int
    class_count_setting: str

    @abstractmethod
    def list_class_counts(self, model: nn.Module) -> list[int]:
        """List the number of classes of each head of ``model``."""

    @abstractmethod
    def decode_sample(self, dataset: D, index: int) -> object:
        """Decode the files of a sample, or raise ``InputError``."""

    @abstractmethod
    def inspect_sample(
        self, dataset: D, index: int, with_preview: bool
    ) -> tuple[np.ndarray, Preview | None]:
        """Decode and check a sample, and return its count of each class and its thumbnail."""

    @abstractmethod
    def summarize_labels(
        self, dataset: D, counts: Mapping[int, np.ndarray], title: str, result: DataCheckResult
    ) -> None:
        """Add frequencies and notes to ``result``, given the counts of each readable sample."""

    def check_losses(self, model: nn.Module) -> None:  # noqa: B027
        """Raise ``InputError`` if ``model`` cannot train with its losses. By default it can."""

    def check_headers(self, dataset: D, info: Mapping[str, Any]) -> None:
        """Raise ``InputError`` if the file headers of a sample are invalid."""
        for path in get_sample_paths(info).values():
            read_header(path)

    def check_samples(self, dataset: D, *, is_target: bool = False) -> None:
        """Check all headers, divided among the ranks, and decode a subset of the samples.

        The subset includes each PNG or JPEG file without its end marker. Of a target, which every
        validation decodes anyway, it also includes all files of other formats.
        """
        rank, world_size = get_dist_info()
        decoded_indices = set(select_evenly_spaced_indices(dataset, SAMPLED_IMAGE_COUNT))

        def check_sample(index: int) -> None:
            info = dataset.get_data_info(index)
            self.check_headers(dataset, info)
            paths = get_sample_paths(info).values()
            if index in decoded_indices or any(
                _may_be_truncated(path, is_target) for path in paths
            ):
                self.decode_sample(dataset, index)

        indices = sorted({*range(rank, len(dataset), world_size), *decoded_indices})
        list(map_with_progress(check_sample, indices, dataset.name))

    def check_classes(
        self, dataset: Any, class_counts: Iterable[int], model_classes: Sequence[str] | None
    ) -> None:
        """Compare the classes of any data set with each head's count and with ``model_classes``."""
        name = getattr(dataset, "name", type(dataset).__name__)
        if not (classes := list(dataset.metainfo.get("classes") or ())):
            return
        if model_classes and not are_same_classes(model_classes, classes):
            raise InputError(
                f"The model learns the classes {list(model_classes)}, but {name} has {classes}. "
                "Read it with SegFolder or ClassFolder, and the model's list as `classes`. Label "
                "images are then matched by a `label_map`, and class directories by name."
            )
        for class_count in class_counts:
            if class_count != len(classes):
                raise InputError(
                    f"The model has a head of {class_count} classes, but {name} has "
                    f"{len(classes)}. Set {self.class_count_setting.format(len(classes))}."
                )

    def inspect_domains(
        self, configs: Iterable[tuple[str, Mapping[str, Any]]], class_counts: Sequence[int]
    ) -> DataCheckResult:
        """Decode every sample of every domain, and collect all problems.

        Args:
            configs: The role (``source`` or ``target``) and the data set config of each domain.
            class_counts: The number of classes of each head.
        """
        result, model_classes = DataCheckResult(unit=self.unit), None
        for role, config in configs:
            try:
                for dataset in list_domain_datasets(DATASETS.build(config)):
                    if not isinstance(dataset, self.dataset_class):
                        result.notes.append(
                            f"Skipped the check of a {role}: {type(dataset).__name__} is not a "
                            f"subclass of {self.dataset_class.__name__}."
                        )
                        continue
                    self._inspect_domain(dataset, f"{dataset.name} ({role})", result)
                    model_classes = model_classes or dataset.metainfo["classes"]
                    self.check_classes(dataset, class_counts, model_classes)
            except InputError as error:
                result.problems.append(str(error))
        return result

    def _inspect_domain(self, dataset: D, title: str, result: DataCheckResult) -> None:
        result.directories += list_data_directories(dataset)
        for kind, paths in dataset.list_files().items():
            result.formats[f"{title}, {kind}"] = summarize_formats(paths, _FORMAT_SAMPLE_SIZE)
        preview_indices = select_evenly_spaced_indices(dataset, self.preview_count)

        def try_inspect_sample(index: int) -> tuple[np.ndarray, Preview | None] | str:
            try:
                return self.inspect_sample(dataset, index, index in preview_indices)
            except InputError as error:
                return str(error)

        counts, previews = {}, []
        outcomes = map_with_progress(try_inspect_sample, range(len(dataset)), title)
        for index, outcome in enumerate(outcomes):
            if isinstance(outcome, str):
                result.problems.append(outcome)
            else:
                counts[index], preview = outcome
                previews += [preview] if preview else []
        result.previews += [previews] if previews else []
        self.summarize_labels(dataset, counts, title, result)
