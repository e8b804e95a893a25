"""Text files that list samples: split lists, and lists of images with their labels."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat, zip_longest
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from .text_files import TableRow, normalize_column_name, read_rows

SPLIT_NAMES = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})
_SPLIT_VALUES = SPLIT_NAMES | {"eval", "evaluation", "dev", "holdout", "trainval", "unlabeled"}
_SPLIT_COLUMN = re.compile(
    r".*(split|subset|partition)(name)?|set|phase|(is)?(train|val|test)(ing)?"
)
_CLASS_COLUMN = re.compile(r"(class|label|category)(name)?")
_MAX_SPLIT_COUNT = 4
_NAME_COLUMN = re.compile(r"(image|img|file|sample)?s?(name|path|id|stem)?s?")
_MAX_PATH_LENGTH = 1024  # bounds the number of candidate paths in a row
_PATH_START = re.compile(r"""^|[/,;|"'\t] *""")


def normalize_file_name(name: str) -> str:
    """Remove the differences of letter case and Unicode normalization form."""
    return unicodedata.normalize("NFC", name).lower()


def normalize_path(path: str) -> str:
    """Apply :func:`normalize_file_name` to a path from any system, and separate it by slashes."""
    return re.sub(r"[\\/]+", "/", normalize_file_name(path))


class ListEntry(NamedTuple):
    """A row that names an image file."""

    location: str
    path: str
    """Normalized by :func:`normalize_path`."""
    other_cells: list[str]
    prefixes: list[str]
    """The normalized row up to the end of each image suffix in it, longest first."""

    def iter_candidate_paths(self) -> Iterator[str]:
        """Yield each path that the row may mean, as a name may contain a delimiter or a quote."""
        for prefix in self.prefixes:
            yield from (prefix[match.end() :] for match in _PATH_START.finditer(prefix))


def read_image_list(path: Path, suffixes: Sequence[str]) -> list[ListEntry]:
    """Read the rows that name a file with one of ``suffixes``. Rows above them are a header."""
    pattern = _compile_suffix_pattern(suffixes)
    rows, entries = read_rows(path), []
    for row in rows:
        if entry := _parse_entry(row, pattern):
            entries.append(entry)
        elif entries:
            raise InputError(
                f"{row.location}: {row.text[:80]!r} names no image. Correct or remove the line."
            )
    if not entries:
        raise InputError(f"{path} lists no image. Each line needs a file such as dog/001.jpg.")
    _check_single_split(path, rows, len(rows) - len(entries))
    return entries


def read_name_list(
    path: Path, suffixes: Sequence[str], find_keys: Callable[[str], frozenset[str]]
) -> list[str]:
    """Read the sample names of a split list, which may have a header and further columns.

    Args:
        path: The list. Its names may lack their suffix.
        suffixes: The suffixes of image files.
        find_keys: Returns the keys of the samples that a name matches. The column with the most
            matching names is read.
    """
    pattern, rows = _compile_suffix_pattern(suffixes), read_rows(path)
    start, has_name_header = 0, False
    for index, row in enumerate(rows):
        if pattern.search(row.text) or any(map(find_keys, [row.text, *row.cells])):
            start = index
            break
        if any(map(_is_name_column, row.cells if row.is_delimited else row.cells[:1])):
            start, has_name_header = index + 1, True
            break
    _check_single_split(path, rows, start)
    rows = rows[start:] if has_name_header else rows  # other leading rows are missing samples
    for row in rows:
        keys = {find_keys(cell) for cell in row.cells if pattern.search(cell)}
        if len(keys - {frozenset()}) > 1 and not find_keys(row.text):
            raise InputError(f"{row.location} names several samples. Write one on each line.")
    row_texts = [row.text.rstrip(",;| \t") for row in rows]
    entries = [_parse_entry(row, pattern) for row in rows]
    file_names = [entry.path if entry else text for entry, text in zip(entries, row_texts)]
    if any(entries):
        return [text if find_keys(text) else name for text, name in zip(row_texts, file_names)]
    columns = [row_texts, *_list_columns(rows)]
    known_names = [set(filter(find_keys, column)) for column in columns]
    best_matches = max(known_names, key=len)
    if best_matches != known_names[0] and any(
        len(names) == len(best_matches) and names != best_matches for names in known_names
    ):
        raise InputError(f"Several columns of {path} name samples. Keep only one of them.")
    return [name for name in columns[known_names.index(best_matches)] if name]


def _is_name_column(cell: str) -> bool:
    name = normalize_column_name(cell)
    return bool(name and _NAME_COLUMN.fullmatch(name))


def _list_columns(rows: Sequence[TableRow]) -> list[list[str]]:
    return [list(column) for column in zip_longest(*(row.cells for row in rows), fillvalue="")]


def _check_single_split(path: Path, rows: Sequence[TableRow], start: int) -> None:
    """Reject a table of several splits, whose samples are ``rows[start:]``."""
    header = rows[start - 1].cells if start and rows[start - 1].is_delimited else []
    has_section_title = start and rows[start - 1].text.startswith("[")  # as in `[train]`
    columns = _list_columns(rows[start - 1 if has_section_title else start :])
    for column, title in zip(columns, chain(map(normalize_column_name, header), repeat(""))):
        values = {cell.lower().strip("[]:") for cell in column if cell}
        splits = values & _SPLIT_VALUES
        # One split name among many values is a class or a sample, such as the vehicle `train`.
        has_few_values = len(columns) > 1 and len(values) <= _MAX_SPLIT_COUNT
        if has_few_values and (
            _SPLIT_COLUMN.fullmatch(title) or (splits and not _CLASS_COLUMN.fullmatch(title))
        ):
            splits = values
        if len(splits) > 1:
            raise InputError(
                f"{path} lists the splits {', '.join(sorted(splits))} together. Save each split "
                "in a separate file. If these are classes, give their column the header 'class'."
            )


def _compile_suffix_pattern(suffixes: Sequence[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, suffixes))
    return re.compile(rf"""(?:{alternatives})(?=[\s,;|"']|$)""", re.IGNORECASE)


def _parse_entry(row: TableRow, pattern: re.Pattern[str]) -> ListEntry | None:
    for index, cell in enumerate(row.cells):
        if match := pattern.search(cell):
            name, leading_cells = cell[: match.end()], row.cells[:index]
            if not row.is_delimited and '"' not in row.text:  # the path may contain spaces
                name, leading_cells = " ".join([*leading_cells, name]), []
            other_cells = [*leading_cells, *cell[match.end() :].split(), *row.cells[index + 1 :]]
            text = normalize_path(row.text[:_MAX_PATH_LENGTH])
            prefixes = [text[: end.end()] for end in pattern.finditer(text)][::-1]
            other_cells = [other for other in other_cells if other.strip("'")]
            return ListEntry(row.location, normalize_path(name.strip("'")), other_cells, prefixes)
    return None
