"""Class name normalization, class subsets and class merges, for all tasks."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..errors import InputError


def fold_case(name: str) -> str:
    """Remove the differences of letter case and Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold()


def fold_separators(name: str) -> str:
    """Apply :func:`fold_case`, and replace each run of spaces and underscores with one space."""
    return re.sub(r"[\s_]+", " ", fold_case(name)).strip()


def normalize_class_name(name: str) -> str:
    """Return the canonical spelling: ``Sea_lion`` is ``sea lion``, and ``007`` is ``7``."""
    name = fold_separators(name)
    return (name.lstrip("0") or "0") if name.isdecimal() else name


def find_duplicate_names(names: Iterable[str]) -> list[str]:
    """Return the names that are spellings of another of ``names``."""
    normalized = [(name, normalize_class_name(name)) for name in names]
    counts = Counter(key for _, key in normalized)
    return [name for name, key in normalized if counts[key] > 1]


_NORMALIZERS: list[Callable[[str], str]] = [str, fold_case, fold_separators, normalize_class_name]
"""From the strictest comparison to the loosest."""


class ClassIndex:
    """Finds a class by any spelling of its name.

    The strictest match takes precedence, so ``007`` and ``7`` in one list remain distinct.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self._tables: list[dict[str, int | None]] = []
        for normalize in _NORMALIZERS:
            table: dict[str, int | None] = {}
            for index, key in enumerate(map(normalize, map(str, classes))):
                table[key] = None if key in table else index
            self._tables.append(table)

    def find_index(self, name: str) -> int | None:
        """Return the class's index, or ``None`` if ``name`` matches no class or several equally."""
        for normalize, table in zip(_NORMALIZERS, self._tables):
            if (key := normalize(str(name))) in table:
                return table[key]
        return None


def are_same_classes(first: Sequence[str], second: Sequence[str]) -> bool:
    """Return whether two lists name the same classes in the same order."""
    if list(first) == list(second):
        return True
    return list(map(ClassIndex(first).find_index, second)) == list(range(len(first)))


def _resolve_class_names(classes: Sequence[str], names: Iterable[str], parameter: str) -> list[str]:
    """Return each of ``names`` as it is spelled in ``classes``."""
    class_index, resolved = ClassIndex(classes), []
    for name in names:
        if (index := class_index.find_index(name)) is None:
            raise InputError(f"{parameter} names {[name]}. Choose from: {', '.join(classes)}.")
        resolved.append(classes[index])
    return resolved


def resolve_class_merges(classes: Sequence[str], merges: Mapping[str, str]) -> dict[str, str]:
    """Return ``merges`` with its keys and values spelled as in ``classes``."""
    sources = _resolve_class_names(classes, merges, "merge_classes")
    return dict(zip(sources, _resolve_class_names(classes, merges.values(), "merge_classes")))


def select_scored_classes(
    classes: Sequence[str], subset: Sequence[str] | None, merges: Mapping[str, str]
) -> list[str]:
    """Return the classes of ``subset``, by default all, that are not merged into another.

    Raises:
        InputError: A name is unknown, merges are chained, or no class remains.
    """
    subset = classes if subset is None else _resolve_class_names(classes, subset, "score_classes")
    merges = resolve_class_merges(classes, merges)
    if chained_classes := [name for name in merges.values() if name in merges]:
        raise InputError(
            f"merge_classes both keeps and merges {chained_classes}. Name the final class."
        )
    scored_classes = [name for name in classes if name in subset and name not in merges]
    if not scored_classes:
        raise InputError(f"score_classes={subset} leaves no class to score. Name at least one.")
    return scored_classes
