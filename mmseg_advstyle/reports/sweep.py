"""The plot of scores against one swept setting."""

from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

from ..errors import InputError
from .comparison import Comparison, RunGroup, format_label
from .plots import escape_plot_label, save_figure
from .tables import format_score_title


def resolve_swept_key(comparison: Comparison, setting: str) -> str:
    """Return the key path that ``setting`` denotes, in full or by a suffix such as ``gamma``."""
    keys = sorted({key for row in comparison.rows for key in row.settings})
    matches = [key for key in keys if key == setting or key.endswith(f".{setting}")]
    if len(matches) != 1:
        varying = matches or sorted({key for row in comparison.rows for key in row.differences})
        raise InputError(
            f"Cannot plot {setting!r}. Name one of: {', '.join(varying) or 'none varies'}."
        )
    return matches[0]


def plot_sweep(comparison: Comparison, setting: str, path: Path) -> None:
    """Plot each score against ``setting``. A row without it is a dashed horizontal line."""
    key = resolve_swept_key(comparison, setting)
    curves: dict[str, list[RunGroup]] = defaultdict(list)
    baselines = []
    for row in comparison.rows:
        if key not in row.settings:
            baselines.append(row)
        elif isinstance(row.settings[key], (int, float)):
            other_settings = {name: value for name, value in row.differences.items() if name != key}
            curves[format_label(row.name, other_settings)].append(row)
        else:
            raise InputError(f"{key} is {row.settings[key]!r} in {row.name}. Plot a number.")
    values = [row.settings[key] for rows in curves.values() for row in rows]

    figure = Figure((2.8 * len(comparison.score_keys) + 1, 3.6), layout="constrained")
    for axes, score in zip(figure.subplots(1, len(comparison.score_keys)), comparison.score_keys):
        for label, rows in curves.items():
            rows.sort(key=lambda row: row.settings[key])
            means, stds = zip(*(row.aggregate_score(score) for row in rows))
            x = [row.settings[key] for row in rows]
            axes.errorbar(
                x,
                means,
                [std or 0 for std in stds],
                marker="o",
                capsize=3,
                label=escape_plot_label(label),
            )
        for index, row in enumerate(baselines, len(curves)):
            axes.axhline(
                row.aggregate_score(score)[0],
                linestyle="--",
                color=f"C{index}",
                label=escape_plot_label(row.label),
            )
        title = escape_plot_label(format_score_title(comparison, score))
        axes.set(title=title, xlabel=escape_plot_label(key))
        if min(values) > 0 and max(values) > 20 * min(values):
            axes.set_xscale("log")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    if (selection := comparison.first_report["protocol"]["selection"]) != "last":
        figure.suptitle(escape_plot_label(f"Checkpoint: {selection}"))
    save_figure(figure, path)
