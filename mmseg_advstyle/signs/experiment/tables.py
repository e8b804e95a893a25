"""The tables of a sign report, for the terminal and for the HTML page."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tabulate import tabulate

from ...reports.schema import Report
from ..metrics import AVERAGES

_PAPER_F1 = (0.97, 0.63, 0.93, 0.86, 0.58, 0.75)  # Gupta et al. 2023, Table I
_MONITOR_COLUMNS = dict(
    flagged="flagged", errors_flagged="errors flagged", accuracy_when_sure="unflagged accuracy"
)


class Table(NamedTuple):
    """A titled table. Its string form is Markdown."""

    title: str
    header: list[str]
    rows: list[list[object]]

    def format_rows(self) -> list[list[str]]:
        """Return the cells as text, with three decimals for floats and a dash for ``None``."""
        return [
            [
                f"{cell:.3f}" if isinstance(cell, float) else "-" if cell is None else str(cell)
                for cell in row
            ]
            for row in self.rows
        ]

    def __str__(self) -> str:
        body = tabulate(self.format_rows(), self.header, "github", disable_numparse=True)
        return f"{self.title}\n\n{body}"


def format_report(report: Report) -> str:
    """Return the tables and the notes of a sign report as text."""
    return "\n\n".join([*map(str, iter_tables(report)), *report["notes"]])


def iter_tables(report: Report) -> Iterator[Table]:
    """Yield the tables for the stages that a sign report contains."""
    results = report["results"]
    before, rounds = results["before"], results["rounds"]
    tests, degradation = list(before["tests"]), next(iter(rounds))
    stages = {"before": before} | {f"after {name}": result for name, result in rounds.items()}
    models = {name: stage["tests"] for name, stage in stages.items()} | {
        f"instead of {degradation}'s round: {name.replace('_', ' ')}": scores
        for name, scores in results["baselines"].items()
    }
    yield Table(
        "Macro F1 on the test images",
        ["model", *tests],
        [[name, *(scores[test]["f1"] for test in tests)] for name, scores in models.items()],
    )
    yield Table(
        "The monitor before adapting: degraded against clean, with degraded as positive",
        ["test", "score", "AUROC", "average precision", "FPR at 95% TPR"],
        [
            [test, score_name.replace("_", "-"), *metrics.values()]
            for test in tests
            for score_name, metrics in before["monitor"][test]["against_clean"].items()
        ],
    )
    # Before and after the first round, on the clean set and the first degradation.
    cases = [(name, test) for name in list(stages)[:2] for test in tests[:2]]
    yield Table(
        "The monitor at its thresholds",
        ["model", "test", *_MONITOR_COLUMNS.values()],
        [
            [name, test, *(stages[name]["monitor"][test][key] for key in _MONITOR_COLUMNS)]
            for name, test in cases
        ],
    )
    yield Table(
        "Rounds",
        ["round", "accepted", "stylizer", "styles", "stylized", "most rejected", "validation F1"],
        [[name, *_build_round_cells(result["record"])] for name, result in rounds.items()],
    )
    rows = [
        [name, test, label, counts["predicted"], counts["true"]]
        for name, test in cases
        for label, counts in stages[name]["tests"][test]["catch_all"].items()
    ]
    if rows:
        yield Table("Overpredicted classes", ["model", "test", "class", "predicted", "true"], rows)
    if "table" in results:
        yield _build_paper_table(before["tests"], results["table"], tests[:2])
    if "one_shot" in results:
        header = ["seen classes", "unseen classes", "AUROC of the distance for unseen classes"]
        yield Table("One shot: mean accuracy by class", header, [[*results["one_shot"].values()]])


def _build_round_cells(record: Mapping[str, Any]) -> list[object]:
    label, rejection_rate = max(record["rejected"].items(), key=lambda item: item[1])
    return [
        "yes" if record["kept"] else f"no: {' '.join(record['notes'])}",
        record["stylizer"],
        record["styles"],
        record["stylised"],
        f"{label} ({rejection_rate:.0%})" if rejection_rate else None,
        record["validation"]["f1"],
    ]


def _build_paper_table(
    clean_scores: Mapping[str, Any], stage_results: Mapping[str, Any], tests: list[str]
) -> Table:
    models = {
        "clean": clean_scores,
        "clean + stylized": stage_results["mixed"],
        "stylized": stage_results["stylised"],
    }
    rows = [
        [name, test, *(scores[test][key] for key in AVERAGES)]
        for name, scores in models.items()
        for test in tests
    ]
    metric_names = ["precision", "recall", "F1", "accuracy"]
    return Table(
        "Table I",
        ["exp.", "trained on", "tested on", *metric_names, "the paper's F1"],
        [[index, *row, f"{f1:.2f}"] for index, (row, f1) in enumerate(zip(rows, _PAPER_F1), 1)],
    )
