"""Label maps as users write them: a mapping in a config, or a table in a text file."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, override

from PIL import ImageColor

from ...core.structures import IGNORE_INDEX
from ...data.class_names import ClassIndex, fold_case
from ...data.text_files import TableRow, normalize_column_name, parse_integer, read_rows
from ...errors import InputError
from .label_map import Color, LabelMap

_CLASS_COLUMNS = ("class", "classname", "target", "name", "labelname", "label", "category")
"""In order of precedence."""
_CLASS_INDEX_COLUMN = re.compile(r"(class|train|target)(id|index|idx)")
_ID_COLUMN = re.compile(
    r"(raw|label|pixel|mask|gr[ae]y|class)?(id|value|level)|raw|pixel|gr[ae]y|intensity"
)
_COLOR_COLUMN = re.compile(r"colou?r|hex|rgb|bgr")
_CHANNEL_WORDS = {"red": "r", "green": "g", "blue": "b", **{w: w for w in ("rgb", "bgr", *"rgb")}}


_VOC_ROW = re.compile(r"([^#].*?) *: *(\d+ *, *\d+ *, *\d+)? *:[^:]*:[^:]*")
"""A row of ``labelmap.txt``: the name, the color, and two lists that concern detection."""
_VOC_VOID_COLOR = (224, 224, 192)

_HEADER_REMEDY = "Write a header such as 'value,class' or 'r,g,b,class', in the columns' order."


class _Entry(NamedTuple):
    location: str
    value: int | Color
    class_name: str
    is_optional: bool = False
    """True for a color beside an id, which may be only a display color of several classes."""


class _ClassTable:
    """Resolves a label map's class, which is a name, an index or ``ignore``, to its index."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes, self._index = list(classes), ClassIndex(classes)

    def find_index(self, name: str) -> int | None:
        if name in self.classes:
            return self.classes.index(name)
        if (number := parse_integer(name)) is not None:
            return number if number < len(self.classes) or number == IGNORE_INDEX else None
        index = self._index.find_index(name)
        return IGNORE_INDEX if index is None and fold_case(name) == "ignore" else index

    def is_name(self, cell: str) -> bool:
        return parse_integer(cell) is None and self.find_index(cell) is not None


class _OpenClassTable(_ClassTable):
    """Accepts any text as a class name."""

    @override
    def find_index(self, name: str) -> int | None:
        return 0 if name and _parse_value([name], "rgb") is None else None


def list_class_names(path: Path) -> list[str]:
    """List the classes that a label map file names, in its order."""
    names = [entry.class_name for entry in _read_entries(path, _OpenClassTable(["<class>"]))]
    return [name for name in dict.fromkeys(names) if fold_case(name) != "ignore"]


def get_voc_color(index: int) -> Color:
    """Return a color of Pascal VOC's palette, which deals the bits of ``index`` to the channels."""
    red, green, blue = (
        sum((index >> 3 * level + channel & 1) << 7 - level for level in range(3))
        for channel in range(3)
    )
    return red, green, blue


def parse_label_map(source: Mapping[Any, Any] | Path, classes: Sequence[str]) -> LabelMap:
    """Build a map from ``{id or color: class}``, or from a table of ids or colors and classes.

    A class is a name, an index or ``ignore``. Id 255 is ignored unless the map gives it a class.
    """
    class_table = _ClassTable(classes)
    if isinstance(source, Path):
        entries = list(_read_entries(source, class_table))
    else:
        entries = [
            _Entry(location, _require_value(location, [str(raw_value)], "rgb"), str(name))
            for raw_value, name in source.items()
            for location in [f"label_map[{raw_value!r}]"]
        ]
    table: dict[int | Color, int] = {}
    ambiguous_colors = set()
    for location, value, name, is_optional in entries:
        if (index := class_table.find_index(name)) is None:
            raise InputError(
                f"{location}: {name!r} is not a class. Use {', '.join(classes)} or ignore."
            )
        if table.setdefault(value, index) != index:
            if not is_optional:
                raise InputError(f"{location}: {value} already has another class. Keep one.")
            ambiguous_colors.add(value)
    if not table:
        raise InputError(
            f"The label map {source} has no entry such as '0,{classes[0]}'. Write one such row for "
            "each id or color. Other formats, such as JSON, are not read."
        )
    ids = {value: index for value, index in table.items() if isinstance(value, int)}
    colors = {
        value: index
        for value, index in table.items()
        if isinstance(value, tuple) and value not in ambiguous_colors
    }
    return LabelMap({IGNORE_INDEX: IGNORE_INDEX, **ids} if ids else {}, colors)


class _Header(NamedTuple):
    """The indices of the columns that a header row names, and the order of the color channels."""

    column_count: int = 0
    class_columns: Sequence[int] = ()
    id_columns: Sequence[int] = ()
    color_columns: Sequence[int] = ()
    channel_order: str = ""

    @property
    def is_complete(self) -> bool:
        return bool(self.class_columns and (self.id_columns or self.color_columns))


def _read_entries(path: Path, class_table: _ClassTable) -> Iterator[_Entry]:
    rows = read_rows(path, keep_comments=True)
    voc_rows = [row for row in rows if not (row.is_comment or row.text.startswith("#"))]
    if voc_rows and _VOC_ROW.fullmatch(voc_rows[0].text):
        return _read_voc_entries(voc_rows)
    return _read_table_entries(path, rows, class_table)


def _read_voc_entries(rows: Sequence[TableRow]) -> Iterator[_Entry]:
    """Read ``labelmap.txt``, in which a class has its row's index as its id."""
    colors = set()
    for index, row in enumerate(rows):
        if not (match := _VOC_ROW.fullmatch(row.text)):
            raise InputError(
                f"{row.location}: cannot read {row.text[:80]!r}. Write 'name:r,g,b::'."
            )
        color = (
            _require_value(row.location, [match[2]], "rgb") if match[2] else get_voc_color(index)
        )
        name = "ignore" if match[1] == "ignored" else match[1]  # Datumaro's name of VOC's borders
        colors.add(color)
        yield from (_Entry(row.location, value, name) for value in (index, color))
    if _VOC_VOID_COLOR not in colors:
        yield _Entry(rows[0].location, _VOC_VOID_COLOR, "ignore")


def _read_table_entries(
    path: Path, rows: Sequence[TableRow], class_table: _ClassTable
) -> Iterator[_Entry]:
    header, has_entries = _Header(), False
    preamble: list[TableRow] = []  # titles, comments and headers above the first entry
    for row in rows:
        has_value = any(_parse_value([cell], "rgb") is not None for cell in row.cells)
        if not has_value and (parsed := _parse_header(row)):
            header = parsed
        elif not row.is_comment and (
            has_entries
            or any(map(class_table.is_name, [*row.cells, " ".join(row.cells[1:])]))
            or _parse_value(row.cells[:1], "rgb") is not None
            or (has_value and len(row.cells) == header.column_count)
            or _split_value_and_class(row, "rgb", class_table, names_only=True)
        ):
            has_entries = True
            if not header.is_complete:
                _check_unrecognized_header(preamble, row)
            order = header.channel_order or _find_stated_channel_order(path, preamble)
            yield from _parse_row(row, header._replace(channel_order=order), class_table)
        if not (has_entries or (row.is_comment and parse_integer(row.cells[0]) is not None)):
            preamble.append(row)


def _extract_channel_letters(text: str) -> str:
    """Return the channels that ``text`` names: ``colorB`` gives ``b``, and ``(BGR)`` ``bgr``."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-zß-ÿ]+", text)
    return "".join(_CHANNEL_WORDS.get(word.lower(), "") for word in words)


def _find_stated_channel_order(path: Path, preamble: Sequence[TableRow]) -> str:
    """Return the channel order that a title or comment states, by default ``rgb``."""
    letters = " ".join(_extract_channel_letters(row.text) for row in preamble)
    orders = set(re.findall("rgb|bgr", letters)) or {"rgb"}
    if len(orders) > 1:
        raise InputError(f"{path} mentions both RGB and BGR above its table. {_HEADER_REMEDY}")
    return orders.pop()


def _check_unrecognized_header(preamble: Sequence[TableRow], row: TableRow) -> None:
    """Reject ``row`` if only a header that is not understood gives the order of its numbers."""
    number_count = sum(parse_integer(cell) is not None for cell in row.cells)
    for header_row in preamble:
        if (len(header_row.cells), header_row.is_delimited) != (len(row.cells), row.is_delimited):
            continue
        if header_row.is_comment and not header_row.is_delimited:  # a sentence
            continue
        names_channels = set(_extract_channel_letters(header_row.text)) == set("rgb")
        if number_count == len(row.cells) or (number_count >= 3 and not names_channels):
            raise InputError(
                f"{header_row.location}: the header {header_row.text[:80]!r} does not identify "
                f"the class and the id or color channels. {_HEADER_REMEDY}"
            )


def _parse_header(row: TableRow) -> _Header | None:
    names = list(map(normalize_column_name, row.cells))

    def find_columns(pattern: re.Pattern[str] | str) -> list[int]:
        return [index for index, name in enumerate(names) if re.fullmatch(pattern, name)]

    channels = list(map(_extract_channel_letters, row.cells))
    color_columns = [index for index, letters in enumerate(channels) if len(letters) == 1]
    if sorted(channels[index] for index in color_columns) != sorted("rgb"):
        color_columns = [
            index
            for index, name in enumerate(names)
            if len(channels[index]) == 3 or _COLOR_COLUMN.search(name)
        ]
        color_columns = color_columns[:1] if len(color_columns) < 3 else []  # unnamed channels
    order = "".join(channels[index] for index in color_columns)
    class_columns = [index for name in _CLASS_COLUMNS for index in find_columns(name)]
    id_columns, index_columns = find_columns(_ID_COLUMN), find_columns(_CLASS_INDEX_COLUMN)
    # `class_id` is the raw id only if the class has a column and the id has no other.
    if not class_columns or set(id_columns) - set(index_columns):
        class_columns += index_columns
        id_columns = [index for index in id_columns if index not in index_columns]
    if not (id_columns or color_columns):  # beside those, `index` is a row number
        id_columns = find_columns("index")
    if len([*class_columns, *id_columns, *color_columns]) < 2:
        return None
    order = order if sorted(order) == sorted("rgb") else ""
    return _Header(len(names), class_columns, id_columns, color_columns, order)


def _parse_row(row: TableRow, header: _Header, class_table: _ClassTable) -> list[_Entry]:
    """Read a row by the header's columns, or by its content if it does not match the header."""
    is_hex_pair = len(row.cells) == 2 < header.column_count and row.cells[0].startswith("#")
    if len(row.cells) > header.column_count or not header.is_complete or is_hex_pair:
        return _parse_row_by_content(row, header.channel_order, class_table)
    cells = row.cells + [""] * (header.column_count - len(row.cells))
    class_name = cells[header.class_columns[0]]
    ids = {
        _require_value(row.location, [cells[index]], header.channel_order)
        for index in header.id_columns
        if cells[index] or not header.color_columns
    }
    if len(ids) > 1:
        raise InputError(f"{row.location}: the header names several id columns. Keep one of them.")
    color_cells = [cells[index] for index in header.color_columns]
    if not ids:
        color = _require_value(row.location, color_cells, header.channel_order)
        return [_Entry(row.location, color, class_name)]
    entries = [_Entry(row.location, ids.pop(), class_name)]
    if isinstance(value := _parse_value(color_cells, header.channel_order), tuple):
        entries.append(_Entry(row.location, value, class_name, is_optional=True))
    return entries


def _parse_row_by_content(row: TableRow, order: str, class_table: _ClassTable) -> list[_Entry]:
    if entry := _split_value_and_class(row, order, class_table):
        return [entry]
    # With further columns, the class is the only cell that names one, and other text is ignored.
    names = list(filter(class_table.is_name, row.cells))
    if row.is_delimited and len(set(map(class_table.find_index, names))) == 1:
        column = row.cells.index(names[0])
        groups = [
            [cell for cell in cells if _parse_value([cell], order) is not None]
            for cells in (row.cells[:column], row.cells[column:])
        ]
        parsed = [_parse_value(group, order) for group in groups if group]
        values = {type(value): value for value in parsed if value is not None}
        is_malformed_color = len(groups[0]) == 1 and column > 2  # as in `n/a,n/a,0,soil`
        if 0 < len(values) == len(parsed) and not is_malformed_color:
            return [
                _Entry(row.location, value, names[0], is_optional=kind is tuple and int in values)
                for kind, value in values.items()
            ]
    if not names and (value := _parse_value(row.cells[:-1], order)) is not None:
        return [_Entry(row.location, value, row.cells[-1])]  # reported as an unknown class
    raise InputError(
        f"{row.location}: cannot read {row.text[:80]!r}. Write 'id,class' or 'r,g,b,class' with "
        f"one of {', '.join(class_table.classes)} or ignore. If there are further columns, name "
        "these in a header."
    )


def _split_value_and_class(
    row: TableRow, order: str, class_table: _ClassTable, *, names_only: bool = False
) -> _Entry | None:
    """Read a row that contains only a value and a class, in either order."""
    cells = [cell for cell in row.cells if cell]
    splits = [(cells[:cell_count], cells[cell_count:]) for cell_count in (3, 1)] + [
        (cells[-cell_count:], cells[:-cell_count]) for cell_count in (3, 1)
    ]
    for value_cells, name_cells in splits:
        value, name = _parse_value(value_cells, order), " ".join(name_cells)
        is_class = class_table.find_index(name) is not None
        if value is not None and name and (class_table.is_name(name) if names_only else is_class):
            return _Entry(row.location, value, name)
    return None


def _parse_value(cells: Sequence[str], channel_order: str) -> int | Color | None:
    """Parse an id, ``#rrggbb``, or three channels in one cell or three."""
    if len(cells) == 1 and re.fullmatch(r"#[0-9a-fA-F]{6}", cells[0]):
        red, green, blue, *_ = ImageColor.getrgb(cells[0])
        return red, green, blue
    parts = [cell.strip("()[] ") for cell in cells]
    if len(parts) == 1 and parse_integer(parts[0]) is None:
        parts = re.split(r"[\s,]+", parts[0])
    numbers = [number for part in parts if (number := parse_integer(part)) is not None]
    if len(parts) == len(numbers) == 1 and numbers[0] < 2**16:
        return numbers[0]
    if len(parts) == len(numbers) == 3 and max(numbers) < 256:
        channels = dict(zip(channel_order, numbers))
        return channels["r"], channels["g"], channels["b"]
    return None


def _require_value(location: str, cells: Sequence[str], channel_order: str) -> int | Color:
    if (value := _parse_value(cells, channel_order)) is None:
        raise InputError(
            f"{location}: {','.join(cells)!r} is neither an id (0 to 65535) nor an RGB color. "
            "Correct it."
        )
    return value
