"""Measuring a segmentor without target labels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.structures import PixelData
from torch.utils.data import Dataset

from ...core.parallel import submit_ahead
from ...core.structures import IGNORE_INDEX
from ...data.domains import select_evenly_spaced_indices
from ...data.input_pipeline import PackedImage
from ...ops.metrics import (
    compute_confusion_matrix,
    compute_iou,
    compute_mean_score,
    map_class_scores,
)
from ..segmenter import Segmenter
from .frame_dataset import FrameDataset
from .pixel_styles import apply_style, compute_mean_style, read_packed_frame

_SOURCE_IMAGE_COUNT, _FRAME_COUNT = 200, 48


def validate_segmenter(
    segmenter: Segmenter, source: Dataset[Any] | None, frames: Sequence[Path]
) -> dict[str, Any]:
    """Measure ``segmenter`` on evenly spaced subsets of ``source`` and of the files ``frames``.

    Returns:
        The fraction of the frames' pixels in each predicted class as ``frame_classes``. With a
        ``source``, also ``source_mIoU``, the same fractions of its labels as ``source_classes``,
        and ``restyled_mIoU`` on its images with the frames' channel statistics.
    """
    classes = segmenter.model.dataset_meta["classes"]
    counts, styles = np.zeros(len(classes)), []
    paths = [frames[index] for index in select_evenly_spaced_indices(frames, _FRAME_COUNT)]
    for _, future in submit_ahead(partial(read_packed_frame, segmenter), paths):
        mask = segmenter.predict_mask(future.result())
        counts += np.bincount(mask.ravel(), minlength=len(classes))
        styles.append(compute_mean_style([future.result()]))
    result: dict[str, Any] = dict(frame_classes=map_class_scores(classes, counts / counts.sum()))
    if source is not None:
        result |= validate_on_source_images(segmenter, source)
        restyled = map(apply_style, iter_source_items(source, _FRAME_COUNT), cycle(styles))
        result["restyled_mIoU"] = score_items(segmenter, restyled)[0]
    return result


def validate_on_source_images(segmenter: Segmenter, source: Dataset[Any]) -> dict[str, Any]:
    """Return ``source_mIoU`` and ``source_classes``; see :func:`validate_segmenter`."""
    score, fractions = score_items(segmenter, iter_source_items(source, _SOURCE_IMAGE_COUNT))
    return dict(source_mIoU=score, source_classes=fractions)


def validate_on_pseudo_labels(segmenter: Segmenter, frames: FrameDataset) -> dict[str, Any]:
    """Return ``label_mIoU``, which falls if training has damaged the model on the frames."""

    def read_item(index: int) -> PackedImage:
        info = frames.get_data_info(index)
        item, label = read_packed_frame(segmenter, Path(info["img_path"])), frames.read_label(info)
        item["data_samples"].gt_sem_seg = PixelData(data=torch.from_numpy(label)[None])
        return item

    items = map(read_item, select_evenly_spaced_indices(frames, _FRAME_COUNT))
    return dict(label_mIoU=score_items(segmenter, items)[0])


def iter_source_items(source: Any, count: int) -> Iterator[PackedImage]:
    """Yield up to ``count`` evenly spaced samples of the data set ``source``."""
    return (source[index] for index in select_evenly_spaced_indices(source, count))


def score_items(
    segmenter: Segmenter,
    items: Iterable[PackedImage],
    predict: Callable[[PackedImage], np.ndarray] | None = None,
) -> tuple[float | None, dict[str, float | None]]:
    """Return the mIoU on labeled ``items``, and each class's fraction of their labels."""
    classes = segmenter.model.dataset_meta["classes"]
    confusion = np.zeros((len(classes),) * 2, np.int64)
    for item in items:
        mask = torch.from_numpy((predict or segmenter.predict_mask)(item))
        label = item["data_samples"].gt_sem_seg.data
        confusion += compute_confusion_matrix(label, mask, len(classes), IGNORE_INDEX)[:-1].numpy()
    areas = confusion.sum(1)
    # A false detection must not add a class to the mean.
    scores = map_class_scores(classes, np.where(areas > 0, compute_iou(confusion), np.nan))
    return compute_mean_score(scores), map_class_scores(classes, areas / areas.sum())
