"""Dividing a source into its training and evaluation samples, for ``advstyle init``."""

import hashlib
import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from mmengine.logging import print_log

from ..data.domains import map_with_progress, select_evenly_spaced_indices
from ..data.holdout import select_validation_keys
from .datasets.layout import Layout
from .datasets.mask_values import read_mask_values

_MIN_SAMPLE_COUNT = 5
_SCANNED_MASK_COUNT = 200


@dataclass
class SourceSplit:
    """The arguments of ``SegFolder`` that select each part of a source.

    Attributes:
        training_count: The number of training samples.
        evaluation: The arguments of ``val`` and ``test``, if the source has them.
        list_files: The contents of the files that the arguments name, which are not yet written.
    """

    training_count: int
    training: dict[str, str] = field(default_factory=dict)
    evaluation: dict[str, dict[str, str]] = field(default_factory=dict)
    list_files: dict[Path, bytes] = field(default_factory=dict)


def split_source(layout: Layout, name: str, val_ratio: float, config_path: Path) -> SourceSplit:
    """Use the subsets that ``layout`` defines, or else hold out about ``val_ratio`` of it."""
    keys = layout.list_keys()
    counts = {subset: len(layout.list_keys(subset)) for subset in ("val", "test")}
    if 0 < sum(counts.values()) < len(keys):
        training_count = len(keys) - sum(counts.values())
        evaluation = {subset: dict(subset=subset) for subset in counts if counts[subset]}
        text = " and ".join(f"{counts[subset]:,} in {subset}" for subset in evaluation)
        print_log(f"{name} has its own split: {training_count:,} in train, {text}.", "current")
        return SourceSplit(training_count, dict(subset="train"), evaluation)
    if not val_ratio:
        return SourceSplit(len(keys))
    held_out_keys: list[str] = []
    if len(keys) >= _MIN_SAMPLE_COUNT:
        held_out_keys, method = select_validation_keys(keys, val_ratio, _list_classes(layout))
    if not held_out_keys:
        print_log(f"{name}: {len(keys)} images are too few for a validation split.", "current")
        return SourceSplit(len(keys))
    names = (
        posixpath.join(posixpath.dirname(key), Path(layout.images[key]).name)
        for key in held_out_keys
    )
    content = "".join(f"{_quote_name(item)}\n" for item in names).encode(errors="replace")
    # The digest keeps a later `init` from replacing the list that an earlier run has used.
    digest = hashlib.sha256(content).hexdigest()[:8]
    path = config_path.with_name(f"{config_path.stem}.val-{digest}.txt")
    print_log(
        f"{name}: holding out {len(held_out_keys):,} of {len(keys):,} images for validation "
        f"({method}), listed in {path.name}.",
        "current",
    )
    return SourceSplit(
        len(keys) - len(held_out_keys),
        dict(exclude_file=str(path)),
        dict(val=dict(split_file=str(path))),
        {path: content},
    )


def _quote_name(name: str) -> str:
    return name if re.fullmatch(r"[\w./-]+", name) else '"' + name.replace('"', '""') + '"'


def _list_classes(layout: Layout) -> dict[str, Collection[object]]:
    """Return the categories of each sample, or the values of a sample of the masks."""
    if layout.annotations:
        annotations = layout.annotations.items()
        return {key: {shape.category for shape in item.shapes} for key, item in annotations}
    keys = layout.list_keys()
    keys = [keys[index] for index in select_evenly_spaced_indices(keys, _SCANNED_MASK_COUNT)]
    masks = map_with_progress(read_mask_values, [layout.labels[key] for key in keys], "classes")
    return {key: mask.values for key, mask in zip(keys, masks)}
