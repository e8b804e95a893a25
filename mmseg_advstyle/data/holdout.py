"""The subsets that directory names define, and a validation split for data that has none."""

import posixpath
import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

SUBSETS = ("train", "val", "test")
_SUBSET_NAME = re.compile(r"(?:(train)(?:ing)?|(val)(?:id|idation)?|(test)(?:ing)?)\d*")
_TOOL_HASH = re.compile(r"^[0-9a-f]{8}(-|__)(?=.*\d)(?![0-9a-f]{4}-)|(_[a-z]+)?\.rf\.\w+$")
"""What Label Studio prepends to a file name, and what Roboflow appends to each of its copies."""
_FRAME_NUMBER = re.compile(r"(\d+)(\D*)$")
_MAX_VALIDATION_COUNT = 1000
_MAX_OVERSHOOT = 2
_BLOCK_COUNT = 4
_MAX_HELD_OUT_CLASS_FRACTION = 2 / 3


def find_subset(names: Iterable[str]) -> str | None:
    """Return the subset that the last lowercase name such as ``valid`` or ``train2017`` means."""
    matches = [match for name in names if (match := _SUBSET_NAME.fullmatch(name))]
    return next(filter(None, matches[-1].groups())) if matches else None


def find_directory_subset(key: str) -> str | None:
    """Return the subset that the directories of a normalized relative path name."""
    return find_subset(key.split("/")[:-1])


def select_validation_keys(
    keys: Sequence[str], ratio: float, classes_by_key: Mapping[str, Collection[object]]
) -> tuple[list[str], str]:
    """Hold out about ``ratio`` of the samples, without separating similar frames.

    Whole subdirectories are preferred, then whole sequences, whose file names differ only in their
    last number. If each is too large or has most samples of a class, the last frames of each
    sequence are held out.

    Args:
        keys: The samples' normalized relative paths, without their suffixes.
        ratio: The fraction to hold out. At most about 1,000 samples are.
        classes_by_key: The classes of all samples or of a subset.

    Returns:
        The keys, and a description of what they are.
    """
    target_count = min(round(ratio * len(keys)), _MAX_VALIDATION_COUNT)
    frames = {key: _parse_frame(key) for key in keys}
    directories, sequences = defaultdict(list), defaultdict(list)
    for key, (sequence, _) in frames.items():
        directories[posixpath.dirname(key)].append(key)
        sequences[sequence].append(key)
    # Names with a timestamp are all different sequences, so short ones stay with their neighbors.
    blocks: list[list[str]] = []
    for sequence in sorted(sequences):
        if not blocks or len(blocks[-1]) >= target_count / _BLOCK_COUNT:
            blocks.append([])
        blocks[-1] += sequences[sequence]
    for groups, description in (
        (list(directories.values()), "whole subdirectories"),
        (blocks, "whole sequences of file names"),
    ):
        selected = _select_groups(groups, target_count, classes_by_key)
        if _MAX_OVERSHOOT * len(selected) >= target_count:
            return sorted(selected), description
    selected = []
    for sequence_keys in sequences.values():
        numbers = sorted(frames[key][1] for key in sequence_keys)
        last_kept = numbers[-1 - min(len(numbers) * target_count // len(keys), len(numbers) - 1)]
        selected += [key for key in sequence_keys if frames[key][1] > last_kept]
    return sorted(selected), "the last frames of each sequence of file names"


def _parse_frame(key: str) -> tuple[str, int]:
    """Return the sequence of a sample, and its frame number."""
    directory, stem = posixpath.split(key)
    stem = _TOOL_HASH.sub("", stem)
    match = _FRAME_NUMBER.search(stem)
    sequence = f"{stem[: match.start()]}#{match[2]}" if match else stem
    return posixpath.join(directory, sequence), int(match[1]) if match else 0


def _select_groups(
    groups: list[list[str]], target_count: int, classes_by_key: Mapping[str, Collection[object]]
) -> list[str]:
    """Take groups in a fixed random order, except those that contain most of a class."""

    def count_classes(keys: Iterable[str]) -> Counter[object]:
        return Counter(name for key in keys for name in classes_by_key.get(key, ()))

    total_counts = count_classes(key for group in groups for key in group)
    selected_counts = count_classes([])
    max_count = min(_MAX_OVERSHOOT * target_count, sum(map(len, groups)) - 1)
    selected: list[str] = []
    for group in random.Random(0).sample(groups, len(groups)):
        if len(selected) >= target_count:
            break
        counts = selected_counts + count_classes(group)
        keeps_classes = all(
            count <= _MAX_HELD_OUT_CLASS_FRACTION * total_counts[name]
            for name, count in counts.items()
        )
        if keeps_classes and len(selected) + len(group) <= max_count:
            selected += group
            selected_counts = counts
    return selected
