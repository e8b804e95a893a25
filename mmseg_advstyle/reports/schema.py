"""Building and reading ``report.json``, and the warnings and tables of one report."""

import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from tabulate import tabulate

from ..core import formats
from ..core.environment import get_dependency_versions
from ..core.run_record import RESCHEDULED_KEY, RunRecord
from ..version import __version__
from .adaptation import collect_adaptation_warnings, describe_adaptation, get_scores_before
from .further_scores import get_pooled_scores

REPORT_FILENAME = "report.json"
EXAMPLES_FILENAME = "report_examples.json"
HISTORY_FILENAME = "history.json"
ORACLE_SUFFIX = "which has seen the targets"
"""The end of every ``protocol.selection`` that used target scores."""
CLASS_SCORE_KEYS = {
    "mIoU": ("iou", "IoU"),
    "accuracy": ("class_accuracy", "accuracy"),
    "f1": ("class_f1", "F1"),
}
"""For each metric, the key of a target's scores by class, and their title."""

Report = dict[str, Any]

_DATA_KEYS = ("root", "split", "found")


def build_report(
    *,
    name: str,
    metric: str,
    scores: Mapping[str, float],
    seed: int | None,
    iteration: int | None,
    protocol: Mapping[str, object],
    precision: str,
    device: torch.device,
    classes: Sequence[str],
    targets: Mapping[str, Mapping[str, object]],
    training: Mapping[str, object],
    **extra_entries: object,
) -> Report:
    """Build the content of ``report.json``, adding the versions of the format and the libraries."""
    return formats.REPORT.add_version(
        name=name,
        metric=metric,
        scores=scores,
        seed=seed,
        iteration=iteration,
        protocol=protocol,
        precision=precision,
        device=torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        versions={
            "mmseg-advstyle": __version__,
            "python": platform.python_version(),
            **get_dependency_versions(),
        },
        classes=list(classes),
        targets=targets,
        training=training,
        **extra_entries,
    )


def read_report(run: str | Path) -> Report:
    """Read a report, given the file or its work directory."""
    path = Path(run)
    report = formats.REPORT.read_json(path if path.is_file() else path / REPORT_FILENAME, "scores")
    if protocol := report.get("protocol"):  # version 1 reported early stopping as `last`
        protocol["selection"] = get_record(report).describe_selection(protocol["selection"])
    return report


def get_record(report: Mapping[str, Any]) -> RunRecord:
    """Return the record of the training that ``report`` scores; an empty one if it is unknown."""
    return RunRecord.from_dict(report.get("training", {}))


def aggregate_class_scores(
    targets: Sequence[Mapping[str, Any]], metric: str
) -> tuple[dict[str, float | None], list[list[int]]]:
    """Return each class's mean score over ``targets``, and the sum of their confusion matrices."""
    tables = [target[CLASS_SCORE_KEYS[metric][0]] for target in targets]
    scores = {}
    for label in tables[0]:
        values = [table[label] for table in tables if table.get(label) is not None]
        scores[label] = fmean(values) if values else None
    rows = zip(*(target["confusion"] for target in targets))
    return scores, [[sum(cell) for cell in zip(*row)] for row in rows]


def collect_warnings(report: Mapping[str, Any]) -> list[str]:
    """List the deviations from the standard protocol that affect the scores of ``report``."""
    notes = []
    record = get_record(report)
    if report["protocol"].get("columns") == "sources":
        notes.append("Each column is a source: the mean over the targets of its own training.")
    for name, summary in [*record.sources.items(), *report["targets"].items()]:
        notes += [f"{name}: {note}" for note in summary.get("notes", ())]
        if summary.get("expected") not in (None, summary.get("found")):
            counts = f"{summary['found']:,} of {summary['expected']:,}"
            notes.append(f"{name}: found {counts} expected {summary.get('unit', 'pairs')}.")
        for kind in ("images_without_label", "labels_without_image"):
            if summary.get(kind):
                notes.append(f"{name}: left out {len(summary[kind])} {kind.replace('_', ' ')}.")
        if summary.get("protocol", "full resolution") != "full resolution":
            notes.append(f"{name}: scored with the {summary['protocol']} protocol.")
    # The sources of a source-free adaptation are its frames, which have their own warning.
    if not report.get("adaptation", {}).get("source_free"):
        for name, target in report["targets"].items():
            notes += list_overlap_warnings(name, target, record)
    notes += collect_adaptation_warnings(report) + collect_training_warnings(record)
    if report.get("iteration") and report["iteration"] < record.max_iters:
        notes.append(f"Scored at iteration {report['iteration']} of {record.max_iters}.")
    if report["protocol"]["selection"] != "last":
        notes.append(f"Checkpoint: {report['protocol']['selection']}.")
    if report["protocol"]["tta"]:
        notes.append("Scored with test-time augmentation.")
    return list(dict.fromkeys(notes))


def list_overlap_warnings(name: str, target: Mapping[str, Any], record: RunRecord) -> list[str]:
    """Return the warning for a target that contains training images, if it does."""
    overlap_count = target.get("training_images")
    # format version 1 has no digests, so only the description is available
    if overlap_count is None:
        is_source = (name in record.sources and target.get("split") == "all") or any(
            "root" in target and all(target.get(key) == source.get(key) for key in _DATA_KEYS)
            for source in record.sources.values()
        )
    elif 0 < overlap_count < target["images"]:
        return [
            f"{name}: {overlap_count:,} of its {target['images']:,} images are training images."
        ]
    else:
        is_source = overlap_count > 0
    return [f"{name} is a source too, so its score counts training images."] if is_source else []


def collect_training_warnings(record: RunRecord) -> list[str]:
    """List the deviations of a run from its recipe."""
    notes = []
    if record.recipe_batch not in (None, record.total_batch):
        notes.append(
            f"The total batch is {record.total_batch}, but the recipe's is {record.recipe_batch}."
        )
    if record.micro_batch:
        notes.append(
            f"The batch of {record.process_batch} in each process was split into micro-batches of "
            f"{record.micro_batch}, so batch norm saw fewer images at once."
        )
    if record.accumulation > 1:
        update_count = -(-record.max_iters // record.accumulation)
        notes.append(
            f"With accumulation, {record.max_iters} iterations make {update_count} updates."
        )
    if iteration := record.settings.get(RESCHEDULED_KEY):
        notes.append(f"The schedule was changed on resuming at iteration {iteration}.")
    return notes


def format_score_table(report: Mapping[str, Any]) -> str:
    """Format the scores as a table, after those before any adaptation, and add the warnings."""
    scores = {key.rpartition("/")[0]: value for key, value in report["scores"].items()}
    scores |= get_pooled_scores(report)
    is_oracle = report["protocol"]["selection"].endswith(ORACLE_SUFFIX)
    rows = [("before adaptation", get_scores_before(report)), (report["name"], scores)]
    table = tabulate(
        [
            [name, *(f"{row[column]:.2f}" if column in row else "-" for column in scores)]
            for name, row in rows
            if row
        ],
        [report["metric"], *(f"{name} (oracle)" if is_oracle else name for name in scores)],
        tablefmt="github",
        disable_numparse=True,
    )
    sentences = describe_adaptation(report["adaptation"]) if "adaptation" in report else []
    return "\n".join([table, *sentences, *collect_warnings(report)])


def format_class_table(title: str, columns: Mapping[str, Mapping[str, float | None]]) -> str:
    """Format a table with a row for each class and a column for each domain."""
    classes = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [[name, *(column.get(name) for column in columns.values())] for name in classes]
    return tabulate(rows, [title, *columns], "github", floatfmt=".2f", missingval="-")
