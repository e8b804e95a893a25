"""Grouping runs into table rows: runs that differ only in their seed are averaged."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev

from ..core import formats
from ..core.settings import Settings, diff_settings, match_key, merge_batch_norm_types
from ..errors import InputError
from .schema import (
    HISTORY_FILENAME,
    ORACLE_SUFFIX,
    REPORT_FILENAME,
    Report,
    collect_warnings,
    get_record,
    read_report,
)

BEST_PER_TARGET = f"the best for each target, {ORACLE_SUFFIX}"
_ADAPTATION_INPUT_KEYS = ("load_from", "*.pseudo_labels")
_TARGET_PROTOCOL_KEYS = (
    *("images", "protocol", "label_map", "score_classes", "merge_classes"),
    *("pipeline", "split", "scored_on"),
)


@dataclass
class RunGroup:
    """The runs of one recipe.

    Attributes:
        differences: The settings that distinguish this group from others of the same name.
        title: The user's name for the row.
    """

    name: str
    settings: Settings = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)
    paths: list[Path] = field(default_factory=list)
    differences: Settings = field(default_factory=dict)
    title: str | None = None

    @property
    def label(self) -> str:
        """The title, or else the name followed by the differences."""
        return self.title or format_label(self.name, self.differences)

    def aggregate_score(self, key: str) -> tuple[float, float | None]:
        """Return the mean over seeds, and their sample standard deviation if there are several."""
        return compute_mean_and_std([report["scores"][key] for report in self.reports])

    def aggregate_oracle_score(self, key: str) -> tuple[float, float | None]:
        """Aggregate the scores that each target's best validation in each run gives."""
        reports = map(_select_best_per_target, self.reports, self.paths)
        return compute_mean_and_std([report["scores"][key] for report in reports])


@dataclass
class Comparison:
    """Groups of runs that were all scored by one protocol.

    Attributes:
        rows: One group for each table row.
        skipped_directories: Work directories that have no report.
        baseline: The row from which a column of gains is computed.
        has_oracle_column: Whether tables add the mean of each target's best validation.
    """

    rows: list[RunGroup]
    skipped_directories: list[Path] = field(default_factory=list)
    baseline: RunGroup | None = None
    has_oracle_column: bool = False

    @property
    def first_report(self) -> Report:
        """A report that represents the common protocol."""
        return self.rows[0].reports[0]

    @property
    def score_keys(self) -> list[str]:
        """The key of each target's score, and of their mean."""
        return list(self.first_report["scores"])

    @property
    def mean_key(self) -> str:
        """The key of the mean over the targets."""
        return f"mean/{self.first_report['metric']}"

    @property
    def is_selected_on_targets(self) -> bool:
        """Whether target scores chose the checkpoints, so that every score is an oracle's."""
        return self.first_report["protocol"]["selection"].endswith(ORACLE_SUFFIX)

    @property
    def notes(self) -> list[str]:
        """The warnings, each with the labels of its rows unless it applies to all."""
        labels_by_note = defaultdict(list)
        for row in self.rows:
            for note in dict.fromkeys(
                warning for report in row.reports for warning in collect_warnings(report)
            ):
                labels_by_note[note].append(row.label)
        return [
            *(f"{path} has no report yet, and is left out." for path in self.skipped_directories),
            *(
                note if len(labels) == len(self.rows) else f"{', '.join(labels)}: {note}"
                for note, labels in labels_by_note.items()
            ),
            *([f"Gain: the difference from {self.baseline.label}."] if self.baseline else []),
            *([f"Oracle: {BEST_PER_TARGET}."] if self.has_oracle_column else []),
        ]


def format_label(name: str, settings: Settings) -> str:
    """Return ``name``, followed by each setting as ``key=value``."""
    return " ".join([name, *(f"{key}={value}" for key, value in settings.items())])


def compute_mean_and_std(values: Sequence[float]) -> tuple[float, float | None]:
    """Return the mean, and the sample standard deviation if there are several values."""
    return fmean(values), stdev(values) if len(values) > 1 else None


def resolve_row_labels(labels: Sequence[str], names: Sequence[str] | None) -> list[str]:
    """Return ``names`` if there is a distinct one for each of ``labels``; without, ``labels``."""
    if names is not None and not len(labels) == len(names) == len(set(names) - {""}):
        raise InputError(
            f"--names needs {len(labels)} distinct names, got {list(names)}. The rows are: "
            f"{'; '.join(labels)}."
        )
    return list(names or labels)


def find_baseline_index(labels: Sequence[str], baseline: str) -> int:
    """Return the index of the label that is ``baseline``, or else of the config that it names."""
    suffix = "/" + baseline.removeprefix("configs/").removesuffix(".py")
    indices = [index for index, label in enumerate(labels) if label == baseline] or [
        index for index, label in enumerate(labels) if f"/{label}".endswith(suffix)
    ]
    if len(indices) != 1:
        raise InputError(
            f"--baseline must name one row, got {baseline!r}. The rows are: {'; '.join(labels)}."
        )
    return indices[0]


def compare_runs(
    runs: Sequence[str | Path],
    *,
    select: str = "last",
    names: Sequence[str] | None = None,
    baseline: str | None = None,
    oracle: bool = False,
) -> Comparison:
    """Group runs by recipe. The rows have the order in which ``runs`` first lists them.

    Args:
        runs: Reports, work directories, or directories that contain work directories.
        select: ``last`` takes each report as it is. ``best`` takes each target's best validation
            of the run, as one row of AdvStyle's paper does; that choice has seen the targets.
        names: A name for each row. By default the config's, with the settings that differ.
        baseline: The name of the row from which gains are computed.
        oracle: Whether to add a column with the mean that ``select="best"`` gives.

    Raises:
        InputError: The runs differ in their protocol or target data, or repeat a seed, or
            ``names`` or ``baseline`` does not match the rows.
    """
    if select not in ("last", "best"):
        raise InputError(f"select must be 'last' or 'best', got {select!r}.")
    if oracle and select == "best":
        raise InputError("With --select best, every column is an oracle's. Omit --oracle.")
    if not runs:
        raise InputError("runs is empty. Give at least one report or work directory.")
    paths = [path for run in runs for path in _find_runs(Path(run))]
    reports = {path: read_report(path) for path in paths if path.is_file()}
    if select == "best":
        reports = {path: _select_best_per_target(report, path) for path, report in reports.items()}
    _check_same_protocol(reports)

    rows = _group_reports(reports, _get_recipe_settings)
    for key, get_value in (("data", _get_data_fingerprint), ("batch_norm", _get_batch_norm_type)):
        rows = [subgroup for row in rows for subgroup in _split_group(row, key, get_value)]
    for row in rows:
        _check_seeds(row)
        same_name_settings = [other.settings for other in rows if other.name == row.name]
        row.differences = {
            key: row.settings[key]
            for key in dict.fromkeys(key for settings in same_name_settings for key in settings)
            if key in row.settings
            and any(
                other_settings.get(key) != row.settings[key]
                for other_settings in same_name_settings
            )
        }
    labels = resolve_row_labels([row.label for row in rows], names)
    for row, label in zip(rows, labels):
        row.title = label
    baseline_row = None if baseline is None else rows[find_baseline_index(labels, baseline)]
    return Comparison(rows, [path for path in paths if path.is_dir()], baseline_row, oracle)


def _group_reports(
    reports: Mapping[Path, Report], get_settings: Callable[[Report], Settings]
) -> list[RunGroup]:
    """Group the reports that have the same name and settings."""
    groups: dict[str, RunGroup] = {}
    for path, report in reports.items():
        name, settings = report["name"], get_settings(report)
        key = json.dumps([name, settings], sort_keys=True)
        group = groups.setdefault(key, RunGroup(name, settings))
        group.reports.append(report)
        group.paths.append(path)
    return list(groups.values())


def _split_group(
    group: RunGroup, key: str, get_value: Callable[[Report], str | None]
) -> list[RunGroup]:
    """Split ``group`` by a new setting ``key`` if its values conflict. ``None`` matches any."""
    if len(set(map(get_value, group.reports)) - {None}) < 2:
        return [group]
    reports = dict(zip(group.paths, group.reports))
    return _group_reports(reports, lambda report: group.settings | {key: get_value(report)})


def _get_data_fingerprint(report: Report) -> str | None:
    return get_record(report).data_fingerprint


def _get_batch_norm_type(report: Report) -> str | None:
    """Return the type of a run on several GPUs, since elsewhere both types run as ``BN``."""
    record = get_record(report)
    if record.processes == 1 or report["device"] == "cpu":
        return None
    return "SyncBN" if "SyncBN" in record.settings.values() else "BN"


def _check_seeds(group: RunGroup) -> None:
    paths: dict[int | None, Path] = {}
    for path, report in zip(group.paths, group.reports):
        if (other_path := paths.setdefault(report["seed"], path)) != path:
            raise InputError(
                f"{other_path} and {path} are the same recipe with the same seed, so averaging "
                "them would understate the standard deviation. Omit one."
            )


def _find_runs(run: Path) -> list[Path]:
    """List the reports at or below ``run``, and the work directories there that lack one."""

    def iter_runs(directory: Path) -> Iterator[Path]:
        if (directory / REPORT_FILENAME).is_file():
            yield (directory / REPORT_FILENAME).resolve()
        elif any(directory.glob("*/vis_data")):  # a run's log directory
            yield directory
        else:
            for child in sorted(directory.iterdir()):
                if child.is_dir() and not child.is_symlink():
                    yield from iter_runs(child)

    paths = [run.resolve()] if run.is_file() else list(iter_runs(run)) if run.is_dir() else []
    if not any(path.is_file() for path in paths):
        raise InputError(
            f"There is no {REPORT_FILENAME} in {run}. Train with validation, or test, first."
        )
    return paths


def _get_recipe_settings(report: Report) -> Settings:
    record = get_record(report)
    settings = merge_batch_norm_types(record.settings)
    if adaptation := report.get("adaptation"):  # each seed has its own original and pseudo-labels
        settings = {k: v for k, v in settings.items() if not match_key(k, _ADAPTATION_INPUT_KEYS)}
        settings["teacher"] = adaptation.get("teacher_name")
    settings.update(total_batch=record.total_batch, max_iters=record.max_iters)
    for name, source in record.sources.items():
        settings[f"{name}.{source.get('unit', 'pairs')}"] = source.get("found")
        if "label_map" in source:
            settings[f"{name}.label_map"] = source["label_map"]
    if report["protocol"]["selection"] == "last" and report["iteration"] != record.max_iters:
        settings["iteration"] = report["iteration"]  # an unfinished run
    return settings


def _get_protocol(report: Report) -> Settings:
    protocol = dict(report["protocol"], metric=report["metric"], targets=sorted(report["targets"]))
    for name, target in report["targets"].items():
        protocol |= {f"{name}'s {key}": target.get(key) for key in _TARGET_PROTOCOL_KEYS}
    return protocol


def _check_same_protocol(reports: Mapping[Path, Report]) -> None:
    first_path, first_report = next(iter(reports.items()))
    fingerprints: dict[str, tuple[Path, str]] = {}  # format version 1 has none
    for path, report in reports.items():
        differences = diff_settings(_get_protocol(first_report), _get_protocol(report))
        for key, (expected, actual) in differences.items():
            raise InputError(
                f"These runs follow different protocols, and cannot share a table. {key}:\n"
                f"  {first_path}: {expected}\n  {path}: {actual}\n"
                "Compare them separately, or test them again with one config."
            )
        for name, target in report["targets"].items():
            if fingerprint := target.get("data_fingerprint"):
                other_path, expected = fingerprints.setdefault(name, (path, fingerprint))
                if fingerprint != expected:
                    raise InputError(
                        f"{other_path} and {path} were scored on different images or labels of "
                        f"{name}. Compare them separately, or test them again on the same data."
                    )


def _select_best_per_target(report: Report, path: Path) -> Report:
    if report["protocol"].get("columns") == "sources":
        raise InputError(
            f"{path} merges several sources. For an oracle, compare one source's runs."
        )
    history = formats.HISTORY.read_json(path.with_name(HISTORY_FILENAME), "validations")
    validations = [entry["scores"] for entry in history["validations"]]
    # A later test in the same directory replaces the report, perhaps under another protocol.
    if not any(report["scores"].items() <= scores.items() for scores in validations):
        raise InputError(
            f"{path} is not one of the validations in {HISTORY_FILENAME} beside it. Copy the "
            "training's report back from its log directory."
        )
    keys = [key for key in report["scores"] if not key.startswith("mean/")]
    best = {key: max(scores[key] for scores in validations if key in scores) for key in keys}
    best[f"mean/{report['metric']}"] = fmean(best.values())
    return dict(report, scores=best, protocol=dict(report["protocol"], selection=BEST_PER_TARGET))
