"""Detecting whether a public data set's labels contain its original ids or train ids."""

from collections.abc import Collection, Mapping

import numpy as np

from ...core.structures import IGNORE_INDEX
from ...data.domains import select_evenly_spaced_indices
from ...errors import InputError
from .cityscapes_classes import CLASSES, TRAIN_IDS
from .label_map import LabelMap
from .label_pixels import decode_label, list_candidates

_SAMPLE_SIZE = 32
_MAX_IGNORED_FRACTION = 0.25
_REMEDY = "Restore the original labels, or read these with SegFolder and a `label_map`."


def select_label_map(
    labels: Mapping[str, str],
    source_map: LabelMap,
    *,
    id_channel: int | None = None,
    max_converted_id: int = len(CLASSES),
    absent_train_ids: Collection[int] = (),
) -> LabelMap:
    """Return ``source_map``, or ``TRAIN_IDS`` if a sample of the labels contains train ids.

    Args:
        labels: The label paths by key.
        source_map: The table of the original ids, which never include 255.
        id_channel: The channel of the ids, if the original files are 16-bit color images.
        max_converted_id: A larger id, other than 255, proves that the labels are the originals.
        absent_train_ids: The train ids of classes that the data set lacks.

    Raises:
        InputError: The labels match neither convention with certainty.
    """
    paths = [labels[key] for key in sorted(labels)]
    counts, example_path = np.zeros(256, np.int64), None
    for index in select_evenly_spaced_indices(paths, _SAMPLE_SIZE) if paths else ():
        try:
            label = decode_label(paths[index])
            candidates = list_candidates(label, source_map, id_channel)
        except InputError:
            continue  # `read_label` reports it
        if candidates.ids is None or (label.values.ndim == 3 and label.values.dtype == np.uint16):
            return source_map
        counts += np.bincount(candidates.ids.ravel().astype(np.uint8), minlength=256)
        # The original palette on converted indices is left for `check_not_train_ids` to report.
        if counts[max_converted_id + 1 : IGNORE_INDEX].any() or "ids" not in candidates.classes:
            return source_map
        example_path = example_path or label.path
    if (
        counts[IGNORE_INDEX]
        and not counts[[*range(len(CLASSES), IGNORE_INDEX), *absent_train_ids]].any()
    ):
        return TRAIN_IDS
    ignored_count = counts[source_map.map_ids(np.arange(256)) == IGNORE_INDEX].sum()
    has_many_ignored = ignored_count > _MAX_IGNORED_FRACTION * counts.sum()
    if example_path and (id_channel is not None or has_many_ignored):
        raise InputError(
            f"The labels, such as {example_path}, contain only the ids "
            f"{np.flatnonzero(counts).tolist()}. They seem converted, to train ids or another "
            f"table, but it is uncertain to which. {_REMEDY}"
        )
    return source_map


def check_not_train_ids(path: str, ids: np.ndarray) -> None:
    """Reject a converted file among labels that are read as original ids."""
    if ids.min() < ids.max() == IGNORE_INDEX and ids[ids != IGNORE_INDEX].max() < len(CLASSES):
        raise InputError(
            f"{path} contains only 255 and ids below {len(CLASSES)}, so it was converted to train "
            f"ids, but its palette or other labels show the data set's original ids. {_REMEDY}"
        )
