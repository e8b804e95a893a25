"""The data checks of segmentation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, override

import numpy as np
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import nn

from ..core.structures import IGNORE_INDEX
from ..data.checks import DataChecker, DataCheckResult, Preview
from ..data.domains import map_with_progress, select_evenly_spaced_indices
from ..errors import InputError
from ..reports.images import overlay_mask, resize_longer_side, to_display_rgb
from .datasets.annotations.shapes import check_annotation
from .datasets.base import DomainDataset
from .datasets.cache import Pair
from .datasets.folder import SegFolder
from .datasets.label_pixels import decode_label, get_uniform_color, list_candidates
from .heads.stock_losses import check_stock_losses

_SAMPLED_LABEL_COUNT = 24
_PREVIEW_SIZE = 320
_MIN_RAMP_COUNT = 24
_MIN_RAMP_FRACTION = 0.2
"""Street labels stay below 0.08, and exceed 0.27 after bilinear resizing."""


@dataclass
class LabelStatistics:
    """The statistics of a data set's labels that the checks across files use."""

    counts: np.ndarray = field(default_factory=lambda: np.zeros(256, np.int64))
    """The number of pixels of each class index."""
    examples: dict[tuple[bool, bool], str] = field(default_factory=dict)
    """The first file for each combination of (contains class 1, contains ignored pixels)."""

    def add_label(self, path: str, counts: np.ndarray) -> None:
        """Add the result of :func:`count_classes` for one file."""
        self.counts += counts
        self.examples.setdefault((bool(counts[1]), bool(counts[IGNORE_INDEX])), path)


def count_classes(label: np.ndarray) -> np.ndarray:
    """Return the number of pixels of each value, (256,)."""
    return np.bincount(label.ravel(), minlength=256)


def check_statistics(dataset: DomainDataset, statistics: LabelStatistics) -> None:
    """Reject labels that are valid individually, but inconsistent or unusable as a set."""
    classes, counts, examples = dataset.metainfo["classes"], statistics.counts, statistics.examples
    example_path = examples.get((False, True)) or next(iter(examples.values()))
    subject = f"The labels of {dataset.name}, such as {example_path},"
    if (
        dataset.reads_plain_ids
        and counts[IGNORE_INDEX]
        and counts[0]
        and not counts[1:IGNORE_INDEX].any()
    ):
        subject += " contain only 0 and 255. 255 means 'ignore', so"
        if len(classes) > 2:
            raise InputError(
                f"{subject} only {classes[0]!r} of the {len(classes)} classes occurs. If they are "
                "binary masks, name the two classes (--classes) and give both values their class "
                "in `label_map` (--label-map). If 255 is to be ignored, map it to 'ignore' there."
            )
        raise InputError(
            f"{subject} {classes[1]!r} never occurs. Give `init` a --label-map file, or the data "
            f"set\n  label_map={{0: {classes[0]!r}, 255: {classes[1]!r}}}"
        )
    if not counts[:IGNORE_INDEX].any():
        raise InputError(
            f"{subject} are ignored in every pixel. Check that they are the correct files, and the "
            "`label_map`."
        )
    if _may_mix_binary_encodings(dataset, statistics) and counts[1] and counts[IGNORE_INDEX]:
        raise InputError(
            f"The labels of {dataset.name} mix masks of 0 and 1, such as {examples[True, False]}, "
            f"with masks of 0 and 255, such as {example_path}. Give 255 the class "
            f"{classes[1]!r} or 'ignore' in a --label-map file, or give the data set\n"
            f"  label_map={{0: {classes[0]!r}, 1: {classes[1]!r}, 255: {classes[1]!r}}}"
        )


def _check_has_objects(dataset: SegFolder, statistics: LabelStatistics) -> None:
    if np.flatnonzero(statistics.counts).tolist() == [0] == [dataset.background_index]:
        raise InputError(
            f"The shapes in {dataset.root} cover no pixel. Check that their coordinates are in "
            "pixels, and the `category_map`."
        )


def check_hard_edges(dataset: DomainDataset, path: str) -> None:
    """Reject a label of ids that was resized with interpolation.

    Between two regions, such a label has pixels whose id lies between theirs. These pixels may
    all be valid ids, so they are recognized by being far more frequent than thin objects are.
    """
    label = decode_label(path)
    if get_uniform_color(label) is not None:
        return  # the mask is the alpha channel, whose intermediate values are unknown ids
    ids = list_candidates(label, dataset.label_map, dataset.id_channel).ids
    if ids is None:
        return
    rows = ids[:: max(len(ids) // 256, 1)].astype(np.int32)
    id_differences = np.diff(rows)
    is_ramp = np.sign(id_differences[:, :-1]) * np.sign(id_differences[:, 1:]) > 0
    ramp_count, jump_count = is_ramp.sum(), (np.abs(id_differences) > 1).sum()
    has_regions = 2 * np.count_nonzero(id_differences) < id_differences.size
    if not has_regions or ramp_count < max(_MIN_RAMP_COUNT, _MIN_RAMP_FRACTION * jump_count):
        return
    ramp_ids = np.unique(rows[:, 1:-1][is_ramp]).tolist()
    if len(ramp_ids) > 1 or dataset.reads_plain_ids:  # a `label_map` confirms one boundary class
        raise InputError(
            f"{path} has the intermediate ids {ramp_ids[:8]} along its edges, so it seems "
            "anti-aliased or resized with interpolation. Resize the original by nearest neighbor."
            + " If that id is a class of boundaries, list all ids in a `label_map`."
            * (len(ramp_ids) == 1)
        )


def _may_mix_binary_encodings(dataset: DomainDataset, statistics: LabelStatistics) -> bool:
    """Return whether 1 and 255 may encode one class, since no mask contains both."""
    is_binary = dataset.reads_plain_ids and len(dataset.metainfo["classes"]) == 2
    return is_binary and (True, True) not in statistics.examples


def _list_heads(model: nn.Module) -> list[BaseDecodeHead]:
    return [module for module in model.modules() if isinstance(module, BaseDecodeHead)]


class SegmentationDataChecker(DataChecker[DomainDataset]):
    """Checks data sets of images and label maps."""

    dataset_class = DomainDataset
    unit = "pixels"
    preview_count = 4
    class_count_setting = "num_classes={} in the decode head and the auxiliary head"

    @override
    def list_class_counts(self, model: nn.Module) -> list[int]:
        return [head.num_classes for head in _list_heads(model)]

    @override
    def check_losses(self, model: nn.Module) -> None:
        for head in _list_heads(model):
            check_stock_losses(head)

    @override
    def check_headers(self, dataset: DomainDataset, info: Mapping[str, Any]) -> None:
        dataset.resolve_orientations(info)
        if isinstance(dataset, SegFolder) and "annotation" in info:
            check_annotation(info["annotation"], dataset.category_indices)

    @override
    def decode_sample(self, dataset: DomainDataset, index: int) -> Pair:
        return dataset.read_pair(dataset.get_data_info(index))

    @override
    def check_samples(self, dataset: DomainDataset, *, is_target: bool = False) -> None:
        super().check_samples(dataset, is_target=is_target)
        statistics = LabelStatistics()
        sampled_indices = select_evenly_spaced_indices(dataset, _SAMPLED_LABEL_COUNT)

        def count_label_classes(index: int) -> tuple[str, np.ndarray]:
            info = dataset.get_data_info(index)
            counts = count_classes(dataset.read_label(info))
            if index in sampled_indices and "annotation" not in info:
                check_hard_edges(dataset, info["seg_map_path"])
            return info["seg_map_path"], counts

        for path, counts in map_with_progress(count_label_classes, sampled_indices, dataset.name):
            statistics.add_label(path, counts)
        # A subset may miss a rare class or encoding, so only all labels can decide these cases.
        if not statistics.counts[1:IGNORE_INDEX].any() or _may_mix_binary_encodings(
            dataset, statistics
        ):
            remaining_indices = sorted({*range(len(dataset))} - {*sampled_indices})
            for path, counts in map_with_progress(
                count_label_classes, remaining_indices, dataset.name
            ):
                statistics.add_label(path, counts)
        check_statistics(dataset, statistics)
        if isinstance(dataset, SegFolder) and dataset.category_indices and not is_target:
            _check_has_objects(dataset, statistics)

    @override
    def inspect_sample(
        self, dataset: DomainDataset, index: int, with_preview: bool
    ) -> tuple[np.ndarray, Preview | None]:
        info, preview = dataset.get_data_info(index), None
        image, label = dataset.read_pair(info)
        if "annotation" not in info:
            check_hard_edges(dataset, info["seg_map_path"])
        if with_preview:
            thumbnail = overlay_mask(
                resize_longer_side(to_display_rgb(image), _PREVIEW_SIZE),
                resize_longer_side(label, _PREVIEW_SIZE, label=True),
                dataset.metainfo["palette"],
            )
            preview = f"{dataset.name}: {Path(info['img_path']).name}", thumbnail
        return count_classes(label), preview

    @override
    def summarize_labels(
        self,
        dataset: DomainDataset,
        counts: Mapping[int, np.ndarray],
        title: str,
        result: DataCheckResult,
    ) -> None:
        metainfo, statistics = dataset.metainfo, LabelStatistics()
        for key, missing in (("images_without_label", "label"), ("labels_without_image", "image")):
            paths = metainfo["domains"][dataset.name][key]
            result.notes += [f"{path} has no {missing}, and is skipped." for path in paths]
        result.notes += dataset.annotation_warnings if isinstance(dataset, SegFolder) else []
        if not counts:
            return
        for index, sample_counts in counts.items():
            statistics.add_label(dataset.get_data_info(index)["seg_map_path"], sample_counts)
        percentages = (100 * statistics.counts / statistics.counts.sum()).tolist()
        frequencies = dict(zip(metainfo["classes"], percentages))
        result.frequencies[title] = frequencies | {"(ignored)": percentages[IGNORE_INDEX]}
        try:
            check_statistics(dataset, statistics)
        except InputError as error:
            result.problems.append(str(error))
