"""A comparison as Markdown, CSV and LaTeX. User-provided names are escaped in each."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

from tabulate import tabulate

from ..core.filesystem import write_text
from ..errors import InputError
from .comparison import BEST_PER_TARGET, Comparison, compute_mean_and_std
from .further_scores import get_pooled_scores
from .latex import escape_latex
from .schema import CLASS_SCORE_KEYS

_MAX_CLASS_COLUMNS = 20  # the 19 classes of Cityscapes fit in one table

type Score = tuple[float, float | None]
"""The mean and the standard deviation over seeds."""


@dataclass(frozen=True)
class Cell:
    """The text of a table cell, and whether it is the best value in its column."""

    text: str
    is_best: bool = False

    def __str__(self) -> str:
        return self.text


type Table = list[list[Cell]]


def format_score_title(comparison: Comparison, title: str) -> str:
    """Return ``title``, marked as an oracle's if target scores chose the checkpoints."""
    return f"{title} (oracle)" if comparison.is_selected_on_targets else title


def build_table_rows(comparison: Comparison) -> Table:
    """Return the header and the rows, with a column for each target."""
    rows, mean_key = comparison.rows, comparison.mean_key
    columns = [
        _build_text_column(comparison.first_report["metric"], (row.label for row in rows)),
        _build_text_column("runs", (str(len(row.reports)) for row in rows)),
    ]
    for key in comparison.score_keys:
        title = format_score_title(comparison, key.rpartition("/")[0])
        columns.append(_build_score_column(title, [row.aggregate_score(key) for row in rows]))
    columns += _build_gain_columns(comparison, mean_key)
    columns += [_build_score_column(*item) for item in _aggregate_pools(comparison).items()]
    if comparison.has_oracle_column:
        scores = [row.aggregate_oracle_score(mean_key) for row in rows]
        columns.append(_build_score_column("mean (oracle)", scores))
    return [list(cells) for cells in zip(*columns)]


def _iter_class_tables(comparison: Comparison) -> Iterator[Table]:
    """Yield each target's tables, which have a column for each class."""
    rows, metric = comparison.rows, comparison.first_report["metric"]
    for target in comparison.first_report["targets"]:
        key = f"{target}/{metric}"
        columns = [
            _build_score_column(
                format_score_title(comparison, name),
                [score and (score[0], None) for score in scores],
                digit_count=1,
            )
            for name, scores in _aggregate_classes(comparison, target).items()
        ]
        labels = _build_text_column(target, (row.label for row in rows))
        title = format_score_title(comparison, metric)
        totals = _build_score_column(title, [row.aggregate_score(key) for row in rows])
        for class_columns in batched(columns, _MAX_CLASS_COLUMNS):
            all_columns = [labels, *class_columns, totals, *_build_gain_columns(comparison, key)]
            yield [list(cells) for cells in zip(*all_columns)]


def _aggregate_classes(comparison: Comparison, target: str) -> dict[str, list[Score | None]]:
    """Return each class's score in each row; ``None`` if the class is absent."""
    if comparison.first_report["protocol"]["selection"] == BEST_PER_TARGET:
        raise InputError("Only the last validation has class scores. Omit --select best.")
    key = CLASS_SCORE_KEYS[comparison.first_report["metric"]][0]
    scores: dict[str, list[Score | None]] = {}
    for name in comparison.first_report["targets"][target][key]:
        for row in comparison.rows:
            tables = [report["targets"][target][key] for report in row.reports]
            values = [table[name] for table in tables if table.get(name) is not None]
            scores.setdefault(name, []).append(compute_mean_and_std(values) if values else None)
    return scores


def _aggregate_pools(comparison: Comparison) -> dict[str, list[Score | None]]:
    """Return each row's mIoU over all frames of ACDC's conditions, by column title."""
    if comparison.first_report["protocol"]["selection"] == BEST_PER_TARGET:
        return {}  # each condition may come from another checkpoint
    return {
        format_score_title(comparison, title): [
            compute_mean_and_std([get_pooled_scores(report)[title] for report in row.reports])
            for row in comparison.rows
        ]
        for title in get_pooled_scores(comparison.first_report)
    }


def _compute_gains(comparison: Comparison, key: str) -> list[float]:
    """Return each row's difference from the baseline; an empty list if there is no baseline."""
    if comparison.baseline is None:
        return []
    baseline_score = comparison.baseline.aggregate_score(key)[0]
    return [row.aggregate_score(key)[0] - baseline_score for row in comparison.rows]


def _build_text_column(title: str, texts: Iterable[str]) -> list[Cell]:
    return [Cell(title), *map(Cell, texts)]


def _build_gain_columns(comparison: Comparison, key: str) -> list[list[Cell]]:
    texts = [
        "" if row is comparison.baseline else f"{gain:+z.2f}"
        for row, gain in zip(comparison.rows, _compute_gains(comparison, key))
    ]
    return [_build_text_column(format_score_title(comparison, "gain"), texts)] if texts else []


def _build_score_column(
    title: str, scores: Sequence[Score | None], digit_count: int = 2
) -> list[Cell]:
    """Format ``scores``. The highest, as rounded, are the best, unless all are equal."""
    means = {round(score[0], digit_count) for score in scores if score}
    best_mean = max(means) if len(means) > 1 else None

    def build_cell(mean: float, std: float | None) -> Cell:
        text = " ± ".join(f"{value:.{digit_count}f}" for value in (mean, std) if value is not None)
        return Cell(text, round(mean, digit_count) == best_mean)

    return [Cell(title), *(build_cell(*score) if score else Cell("-") for score in scores)]


def _list_tables(comparison: Comparison, per_class: bool) -> list[Table]:
    return list(_iter_class_tables(comparison)) if per_class else [build_table_rows(comparison)]


def format_markdown(comparison: Comparison, *, per_class: bool = False) -> str:
    """Format a Markdown table, or with ``per_class`` one for each target, and the notes."""

    def escape_text(text: str) -> str:
        return re.sub(
            r"[\\`*\[\]<>|&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split())
        )

    def format_cell(cell: Cell) -> str:
        return f"**{cell}**" if cell.is_best else escape_text(cell.text)

    def format_table(table: Table) -> str:
        header, *rows = (list(map(format_cell, row)) for row in table)
        alignment = ["left"] + ["right"] * (len(header) - 1)
        return tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment)

    tables = map(format_table, _list_tables(comparison, per_class))
    return "\n\n".join([*tables, *map(escape_text, comparison.notes)]) + "\n"


def format_latex(comparison: Comparison, *, per_class: bool = False) -> str:
    """Format a ``booktabs`` table, or with ``per_class`` one for each target, with the notes."""
    notes = list(map(escape_latex, comparison.notes))

    def format_cell(cell: Cell) -> str:
        text = escape_latex(cell.text)
        return rf"\textbf{{{text}}}" if cell.is_best else text

    def format_table(table: Table) -> str:
        header, *rows = (" & ".join(map(format_cell, row)) + r" \\" for row in table)
        column_count = len(table[0])
        footer = [
            rf"\multicolumn{{{column_count}}}{{l}}{{\footnotesize {note}}} \\" for note in notes
        ]
        start = rf"\begin{{tabular}}{{l{'r' * (column_count - 1)}}}"
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", *footer]
        return "\n".join([start, *body, r"\end{tabular}"]) + "\n"

    return "\n".join(map(format_table, _list_tables(comparison, per_class)))


def _format_csv_rows(rows: Iterable[Sequence[object]]) -> str:
    def format_cell(value: object) -> object:
        if isinstance(value, float):
            return f"{value:.4f}"
        # A spreadsheet would evaluate text that starts like a formula.
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else value

    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(map(format_cell, row) for row in rows)
    return output.getvalue()


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write rows of strings and numbers atomically."""
    write_text(path, _format_csv_rows(rows))


def format_csv(comparison: Comparison, *, per_class: bool = False) -> str:
    """Format a CSV table with each score's mean and standard deviation."""
    rows, mean_key = comparison.rows, comparison.mean_key
    scores: dict[str, Sequence[Score | None]] = {
        key: [row.aggregate_score(key) for row in rows] for key in comparison.score_keys
    }
    if per_class:
        title = CLASS_SCORE_KEYS[comparison.first_report["metric"]][1]
        for target in comparison.first_report["targets"]:
            for name, class_scores in _aggregate_classes(comparison, target).items():
                scores[f"{target}/{name}/{title}"] = class_scores
    scores = {format_score_title(comparison, key): values for key, values in scores.items()}
    scores |= _aggregate_pools(comparison)
    if comparison.has_oracle_column:
        scores[f"{mean_key} (oracle)"] = [row.aggregate_oracle_score(mean_key) for row in rows]

    columns: list[Sequence[object]] = [
        ["run", *(row.label for row in rows)],
        ["runs", *(len(row.reports) for row in rows)],
    ]
    for key, values in scores.items():
        columns += zip((key, f"{key} std"), *(score or (None, None) for score in values))
    if gains := _compute_gains(comparison, mean_key):
        columns.append([format_score_title(comparison, "gain"), *gains])
    columns.append(["checkpoint", *[comparison.first_report["protocol"]["selection"]] * len(rows)])
    return _format_csv_rows(zip(*columns))


TABLE_FORMATTERS = {"md": format_markdown, "csv": format_csv, "tex": format_latex}
