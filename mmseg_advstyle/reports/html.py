"""One or several runs as a self-contained web page."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..core import formats
from ..core.filesystem import write_bytes, write_json
from .adaptation import describe_adaptation, get_scores_before
from .comparison import BEST_PER_TARGET, Comparison, RunGroup
from .further_scores import aggregate_two_class_scores
from .images import encode_data_uri
from .schema import (
    CLASS_SCORE_KEYS,
    EXAMPLES_FILENAME,
    REPORT_FILENAME,
    Report,
    aggregate_class_scores,
)
from .tables import build_table_rows

HTML_FILENAME = "report.html"
_MAX_CLASS_COUNT = 256  # of a confusion matrix that a browser renders quickly


@cache
def _build_environment(directory: Path) -> Environment:
    return Environment(
        loader=FileSystemLoader([directory, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _render_template(template: Path, **content: object) -> bytes:
    html = _build_environment(template.parent).get_template(template.name).render(**content)
    return html.encode(errors="backslashreplace")  # a file name need not be valid Unicode


def render_page(template: Path, path: Path, **content: object) -> None:
    """Render a template that extends ``base.html`` into ``path``, escaping all text."""
    write_bytes(path, _render_template(template, **content))


def write_comparison_page(
    comparison: Comparison,
    path: Path,
    *,
    note: str | None = None,
    plot: Path | None = None,
    monitoring: dict[str, Any] | None = None,
) -> None:
    """Write the page of a comparison, with the page content of a ``monitoring`` run if given."""
    examples = [_read_examples(row) for row in comparison.rows]
    write_bytes(path, _render_comparison(comparison, examples, note, plot, monitoring))


def write_report(report: Report, examples: dict[str, Any], *directories: str | Path) -> None:
    """Write one report, its examples and its page into each of ``directories``."""
    page = _render_comparison(Comparison([RunGroup(report["name"], reports=[report])]), [examples])
    for directory in directories:
        write_json(Path(directory, REPORT_FILENAME), report)
        write_json(
            Path(directory, EXAMPLES_FILENAME),
            formats.REPORT_EXAMPLES.add_version(targets=examples),
        )
        write_bytes(Path(directory, HTML_FILENAME), page)


def _render_comparison(
    comparison: Comparison,
    examples: list[dict[str, Any]],
    note: str | None = None,
    plot: Path | None = None,
    monitoring: dict[str, Any] | None = None,
) -> bytes:
    # Only the last validation's details are kept, and they would not explain other scores.
    has_details = comparison.first_report["protocol"]["selection"] != BEST_PER_TARGET
    return _render_template(
        Path(__file__).with_name("page.html"),
        rows=comparison.rows,
        table=build_table_rows(comparison),
        notes=[*([note] if note else []), *comparison.notes],
        plot=plot and encode_data_uri(plot.read_bytes()),
        monitoring=monitoring,
        metric=comparison.first_report["metric"],
        class_title=CLASS_SCORE_KEYS[comparison.first_report["metric"]][1],
        by_source=comparison.first_report["protocol"].get("columns") == "sources",
        adaptations=[
            dict(
                label=row.label + (f", seed {report['seed']}" if len(row.reports) > 1 else ""),
                report=report,
                sentences=describe_adaptation(report["adaptation"]),
                scores_before=get_scores_before(report) if has_details else None,
            )
            for row in comparison.rows
            for report in row.reports
            if "adaptation" in report
        ],
        targets={
            name: [
                _summarize_target(row, name, items) for row, items in zip(comparison.rows, examples)
            ]
            for name in comparison.first_report["targets"]
            if has_details
        },
    )


def _read_examples(row: RunGroup) -> dict[str, Any]:
    path = row.paths[0].with_name(EXAMPLES_FILENAME)
    return formats.REPORT_EXAMPLES.read_json(path, "targets")["targets"] if path.exists() else {}


def _summarize_target(row: RunGroup, name: str, examples: dict[str, Any]) -> dict[str, Any]:
    """Aggregate the target ``name`` over the row's seeds, with the examples of the first."""
    targets = [report["targets"][name] for report in row.reports]
    scores, confusion_counts = aggregate_class_scores(targets, row.reports[0]["metric"])
    classes = row.reports[0]["classes"]
    confusion = {
        label: [100 * count / total for count in row_counts]
        for label, row_counts in zip(classes, confusion_counts)
        if len(classes) <= _MAX_CLASS_COUNT and (total := sum(row_counts))
    }
    return dict(
        label=row.label,
        images=targets[0]["images"],
        scores=scores,
        two_class_scores=aggregate_two_class_scores(targets),
        classes=classes,
        confusion=confusion,
        examples=examples.get(name, []),
    )
