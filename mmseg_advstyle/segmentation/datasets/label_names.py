"""Pairing masks with images whose names differ by a prefix or suffix."""

import itertools
import posixpath
import re
from collections.abc import Collection

from ...errors import InputError

_LABEL_WORD = r"(masks?|labels?|gt|seg|segmentation|annotation|groundtruth)"
_TOKEN = re.compile(r"\d+|[^\W\d_]+|.", re.DOTALL)


def is_label_name(stem: str) -> bool:
    """Return whether ``stem`` starts or ends with a word such as ``mask``."""
    return bool(re.search(rf"^{_LABEL_WORD}(?![a-z])|(?<![a-z]){_LABEL_WORD}$", stem))


def match_label_names(images: dict[str, str], labels: dict[str, str]) -> tuple[dict[str, str], str]:
    """Key ``labels`` like their images, if no key is equal and one pattern relates them.

    Returns:
        The label paths by image key, and a description of the pattern, which may be empty.

    Raises:
        InputError: The labels follow several patterns.
    """
    if not images or images.keys() & labels.keys():
        return labels, ""
    for prefix, suffix in dict.fromkeys([("", ""), _find_common_affixes(images)]):
        keys_by_core = {_remove_affixes(key, prefix, suffix): key for key in images}
        matches = {key: match for key in labels if (match := _find_core(key, keys_by_core))}
        patterns = {pattern: key for key, (_, pattern) in matches.items()}
        # `day_001` and `night_001` also share a core, but are different images.
        if (prefix or suffix) and not all(re.search(_LABEL_WORD, text) for text in patterns):
            continue
        if len(patterns) > 1:
            first, second = sorted(labels[key] for key in patterns.values())[:2]
            raise InputError(
                f"The labels {first} and {second} add different text to their images' names. Give "
                "the suffix of those to read as `label_tag` (--label-tag), or move the others."
            )
        if patterns:
            paired = {keys_by_core[core]: labels[key] for key, (core, _) in matches.items()}
            unpaired = {key: path for key, path in labels.items() if key not in matches}
            return unpaired | paired, f"{next(iter(patterns))} for {prefix}NAME{suffix}"
    return labels, ""


def _find_common_affixes(keys: Collection[str]) -> tuple[str, str]:
    """Return the whole words and numbers with which all file names start, and end."""
    names = [_TOKEN.findall(posixpath.basename(key)) for key in keys]

    def list_common_tokens(step: int) -> list[str]:
        columns = zip(*(tokens[::step] for tokens in names))
        common = itertools.takewhile(lambda column: len(set(column)) == 1, columns)
        return [column[0] for column in common][::step]

    if len(set(map(tuple, names))) < 2:
        return "", ""
    return "".join(list_common_tokens(1)), "".join(list_common_tokens(-1))


def _remove_affixes(key: str, prefix: str, suffix: str) -> str:
    directory, stem = posixpath.split(key)
    return posixpath.join(directory, stem.removeprefix(prefix).removesuffix(suffix))


def _find_core(key: str, cores: Collection[str]) -> tuple[str, str] | None:
    """Return the longest of ``cores`` that consists of whole words of ``key``, and its pattern."""
    directory, stem = posixpath.split(key)
    boundaries = [0, *(match.end() for match in _TOKEN.finditer(stem))]
    for start, stop in sorted(itertools.combinations(boundaries, 2), key=lambda r: r[0] - r[1]):
        if (core := posixpath.join(directory, stem[start:stop])) in cores:
            return core, f"{stem[:start]}NAME{stem[stop:]}"
    return None
