"""GTSRB's CSV files, as published or as exported from a spreadsheet."""

from pathlib import Path
from typing import NamedTuple

from ...data.sample_lists import normalize_path
from ...data.text_files import normalize_column_name, parse_integer, read_rows
from ...errors import InputError
from .images import DEFAULT_BOX, Box

_BOX_COLUMNS = ("roix1", "roiy1", "roix2", "roiy2", "width", "height")


class Row(NamedTuple):
    """One image's entry, and its ``location`` in the file for messages."""

    name: str
    """The image's file name, in lower case and without directories or suffix."""
    label: int
    box: Box
    location: str


def _parse_header(cells: list[str]) -> list[str] | None:
    """Return the column names, if ``cells`` name a file column and the class column."""
    names = ["path" if name == "filename" else name for name in map(normalize_column_name, cells)]
    return names if {"path", "classid"} <= set(names) else None


def read_table(path: Path) -> list[Row]:
    """Read the rows of one file. Lines above the header and empty rows are skipped."""
    columns: list[str] = []
    rows = []
    for row in read_rows(path):
        if header := _parse_header(row.cells):
            columns = header
            for name in ("path", "classid", *_BOX_COLUMNS):
                if columns.count(name) > 1:
                    raise InputError(f"{path} has two columns named {name}. Remove one of them.")
        elif columns:
            has_box = set(_BOX_COLUMNS) <= set(columns)
            rows.append(_parse_row(dict(zip(columns, row.cells)), has_box, row.location))
    if not columns:
        raise InputError(
            f"{path} has no header with ClassId and either Filename or Path. Use GTSRB's file "
            "with class ids; for the official test set that is GT-final_test.csv."
        )
    return rows


def _parse_row(cells: dict[str, str], has_box: bool, location: str) -> Row:
    def read_integer(column: str) -> int:
        text = cells.get(column, "")
        if (value := parse_integer(text)) is None:
            raise InputError(f"{location}: {column} is {text!r}, not an integer. Fix the row.")
        return value

    name = Path(normalize_path(cells.get("path", ""))).stem
    if not name:
        raise InputError(f"{location} names no image. Fix or remove the row.")
    box = DEFAULT_BOX
    if has_box:
        left, top, right, bottom, width, height = map(read_integer, _BOX_COLUMNS)
        if not (left < right <= width and top < bottom <= height):
            raise InputError(f"{location}: the box is empty or out of bounds. Fix the row.")
        box = (left / width, top / height, right / width, bottom / height)
    return Row(name, read_integer("classid"), box, location)
