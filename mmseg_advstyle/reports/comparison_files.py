"""Writing the tables, the page and the plot of a comparison."""

from pathlib import Path

from ..core.filesystem import write_text
from ..core.outputs import reserve_outputs
from ..errors import InputError
from .comparison import Comparison
from .html import HTML_FILENAME, write_comparison_page
from .schema import REPORT_FILENAME
from .sweep import plot_sweep, resolve_swept_key
from .tables import TABLE_FORMATTERS

_TABLE_STEMS = ("table", "per_class")


def check_comparison_directory(directory: Path) -> None:
    """Raise an ``InputError`` if the page of a comparison would replace that of a run."""
    if (directory / REPORT_FILENAME).exists():
        raise InputError(f"{directory} is a work directory, which has a report. Choose another.")


def write_comparison(
    comparison: Comparison,
    directory: Path,
    *,
    per_class: bool = False,
    swept_setting: str | None = None,
) -> None:
    """Write ``table.{md,csv,tex}`` and ``report.html``. Earlier ones move to ``previous/``.

    Args:
        comparison: The rows.
        directory: The output directory.
        per_class: Whether to write ``per_class.{md,csv,tex}`` too.
        swept_setting: The setting against which ``sweep.png`` plots the scores.
    """
    # Invalid arguments must not archive anything.
    check_comparison_directory(directory)
    if swept_setting:
        resolve_swept_key(comparison, swept_setting)
    tables = {
        f"{stem}.{suffix}": format_table(comparison, per_class=stem == "per_class")
        for stem in (_TABLE_STEMS if per_class else ["table"])
        for suffix, format_table in TABLE_FORMATTERS.items()
    }
    table_names = [f"{stem}.{suffix}" for stem in _TABLE_STEMS for suffix in TABLE_FORMATTERS]
    plot_path = directory / "sweep.png"
    with reserve_outputs(directory, files=[HTML_FILENAME, plot_path.name, *table_names]):
        if swept_setting:
            plot_sweep(comparison, swept_setting, plot_path)
        write_comparison_page(
            comparison, directory / HTML_FILENAME, plot=plot_path if swept_setting else None
        )
        for name, text in tables.items():
            write_text(directory / name, text)
