"""The reader of the lists and delimited tables that users write or export."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError

MAX_FILE_BYTES = 256 * 2**20
_DELIMITERS = "\t;,|"
"""In order of precedence: a comma is likelier inside a cell than a tab or a semicolon is."""
_DELIMITER_SAMPLE_SIZE = 200
_COMMENT_PREFIX = "# "


class TableRow(NamedTuple):
    """A row that has at least one non-empty cell."""

    location: str
    """The file and the line number, for error messages."""
    text: str
    cells: list[str]
    """Without quotes, surrounding whitespace and trailing empty cells."""
    is_delimited: bool
    """False if the row has no delimiter, so that ``cells`` are its space-separated words."""
    is_comment: bool


def read_rows(path: Path, *, keep_comments: bool = False) -> list[TableRow]:
    """Read a UTF-8 file whose cells are separated by tabs, semicolons, commas, bars or spaces.

    Args:
        path: The file. Blank rows are skipped.
        keep_comments: Also return the rows that start with ``# ``, which may contain a header.
    """
    lines = _read_lines(path)
    delimiter = _select_delimiter(lines[:_DELIMITER_SAMPLE_SIZE]) or ","
    uncommented = ("\n" if line.startswith(_COMMENT_PREFIX) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=delimiter, skipinitialspace=True)
    rows, start = [], 0
    try:
        for cells in reader:
            location, text = f"{path}, line {start + 1}", "".join(lines[start : reader.line_num])
            if reader.line_num > start + 1 and text.count('"') % 2:
                raise InputError(f"{location}: a quotation mark is not closed. Close or remove it.")
            start, is_delimited = reader.line_num, True
            if is_comment := text.startswith(_COMMENT_PREFIX):
                text = text.removeprefix(_COMMENT_PREFIX) if keep_comments else ""
            text = text.strip()
            if len(cells) < 2:
                cells, is_delimited = _split_line(text)
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(TableRow(location, text, cells, is_delimited, is_comment))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start + 1} is not valid CSV ({error}). Save the file again as CSV."
        ) from None
    return rows


def parse_integer(cell: str) -> int | None:
    """Return the non-negative integer in ``7``, ``7.0``, ``7,0`` or ``7.00E+00``, else ``None``.

    ``1,000`` and ``1.000`` give ``None``, since they may mean one or one thousand.
    """
    if not re.fullmatch(r"\d{1,9}([.,]0{1,2}|\.0{4,}|([.,]\d+)?e\+?0?\d)?", cell, re.IGNORECASE):
        return None
    value = float(cell.replace(",", "."))
    return int(value) if value.is_integer() else None


def normalize_column_name(cell: str) -> str:
    """Keep only the letters and digits of a header cell, in lower case."""
    return re.sub(r"[\W_]", "", cell).lower()


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB. Check the path.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            return list(file)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _select_delimiter(lines: Iterable[str]) -> str | None:
    """Return the delimiter that occurs outside quotes in the most lines."""
    unquoted = [re.sub(r'"[^"]*"', "", line).strip() for line in lines]
    line_counts = {
        candidate: sum(candidate in line for line in unquoted) for candidate in _DELIMITERS
    }
    delimiter = max(line_counts, key=line_counts.__getitem__)
    return delimiter if line_counts[delimiter] else None


def _split_line(text: str) -> tuple[list[str], bool]:
    """Split a line that lacks the file's delimiter, and return whether it has another one."""
    delimiter = _select_delimiter([text])
    cells = next(csv.reader([text], delimiter=delimiter or " ", skipinitialspace=True), [])
    return cells, delimiter is not None
