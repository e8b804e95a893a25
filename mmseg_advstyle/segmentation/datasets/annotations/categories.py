"""Mapping the categories of shapes to class indices."""

from collections.abc import Iterable, Mapping, Sequence

from ....core.structures import IGNORE_INDEX
from ....data.class_names import ClassIndex, normalize_class_name
from ....errors import InputError

BACKGROUND = "background"
"""Also matches LabelMe's ``_background_``, as ``ignore`` matches its ``__ignore__``."""


def find_class_index(classes: Sequence[str], name: str) -> int | None:
    """Return the index of the class ``name`` in any spelling. ``ignore`` has ``IGNORE_INDEX``."""
    index = ClassIndex(classes).find_index(name)
    return IGNORE_INDEX if index is None and normalize_class_name(name) == "ignore" else index


def find_background_index(classes: Sequence[str], background: str | None) -> int:
    """Return the class index of the pixels that no shape covers."""
    if (index := find_class_index(classes, background or BACKGROUND)) is None:
        raise InputError(
            f"The pixels outside all shapes need a class, but {background or BACKGROUND!r} is not "
            f"one of {', '.join(classes)}. Set `background` (--background) to a class or 'ignore'."
        )
    return index


def map_categories(
    categories: Iterable[str],
    classes: Sequence[str],
    category_map: Mapping[str, str],
    background_index: int,
) -> dict[str, int]:
    """Return the class index of each category that is a class or has an entry in the map."""

    def find_index(name: str) -> int | None:
        index = find_class_index(classes, name)
        is_background = index is None and normalize_class_name(name) == BACKGROUND
        return background_index if is_background else index

    for category, name in category_map.items():
        if find_index(name) is None:
            raise InputError(
                f"category_map[{category!r}]: {name!r} is not a class. Use {', '.join(classes)} "
                "or ignore."
            )
    indices = {name: find_index(rename_category(name, category_map)) for name in categories}
    default = find_index(category_map["*"]) if "*" in category_map else None
    indices = {name: default if index is None else index for name, index in indices.items()}
    return {name: index for name, index in indices.items() if index is not None}


def rename_category(category: str, category_map: Mapping[str, str]) -> str:
    """Return the entry of ``category`` in any spelling, or else ``category``."""
    index = ClassIndex(list(category_map)).find_index(category)
    return category if index is None else list(category_map.values())[index]
