"""The data checks of classification."""

from collections.abc import Mapping
from typing import override

import numpy as np
from torch import nn

from ..data.checks import DataChecker, DataCheckResult, Preview
from ..reports.images import resize_longer_side, to_display_rgb
from .datasets import ClassDataset

_PREVIEW_SIZE = 140


class ClassificationDataChecker(DataChecker[ClassDataset]):
    """Checks data sets of images with one class each."""

    dataset_class = ClassDataset
    unit = "images"
    preview_count = 8
    class_count_setting = "model.head.num_classes={}"

    @override
    def list_class_counts(self, model: nn.Module) -> list[int]:
        class_count = getattr(getattr(model, "head", None), "num_classes", None)
        return [class_count] if class_count else []

    @override
    def check_samples(self, dataset: ClassDataset, *, is_target: bool = False) -> None:
        if dataset.cached_images is None:  # caching decodes every image
            super().check_samples(dataset, is_target=is_target)

    @override
    def decode_sample(self, dataset: ClassDataset, index: int) -> np.ndarray:
        return dataset.read_image(index)

    @override
    def inspect_sample(
        self, dataset: ClassDataset, index: int, with_preview: bool
    ) -> tuple[np.ndarray, Preview | None]:
        image, label = dataset.read_image(index), dataset.labels[index]
        classes, preview = dataset.sample_index.classes, None
        if with_preview:
            thumbnail = resize_longer_side(to_display_rgb(image), _PREVIEW_SIZE)
            preview = f"{dataset.name}: {classes[label]}", thumbnail
        return np.arange(len(classes)) == label, preview

    @override
    def summarize_labels(
        self,
        dataset: ClassDataset,
        counts: Mapping[int, np.ndarray],
        title: str,
        result: DataCheckResult,
    ) -> None:
        classes = dataset.sample_index.classes
        class_counts = np.bincount(
            dataset.labels, minlength=len(classes)
        )  # also of unreadable images
        result.notes += [f"{dataset.name}: {note}" for note in dataset.sample_index.notes]
        result.frequencies[title] = dict(zip(classes, (100 * class_counts / len(dataset)).tolist()))
        if absent_classes := [name for name, total in zip(classes, class_counts) if not total]:
            result.notes.append(f"{title} has no image of {', '.join(absent_classes)}.")
