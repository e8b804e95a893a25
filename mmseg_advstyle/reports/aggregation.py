"""Merging the runs of one recipe from several sources into a report with a column for each."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from .schema import (
    CLASS_SCORE_KEYS,
    Report,
    aggregate_class_scores,
    get_record,
    list_overlap_warnings,
)

_SUMMARY_KEYS = ("found", "expected", "unit", "notes")


def merge_source_reports(reports: Mapping[str, Report]) -> Report:
    """Merge ``reports``, keyed by source. A source's score is the mean over its run's targets."""
    first_report = next(iter(reports.values()))
    metric = first_report["metric"]
    records = {source: get_record(report) for source, report in reports.items()}
    domains = {
        name: target for report in reports.values() for name, target in report["targets"].items()
    }
    columns: dict[str, Any] = {}
    for source, report in reports.items():
        targets = list(report["targets"].values())
        class_scores, confusion = aggregate_class_scores(targets, metric)
        # The warnings of this domain as a target of the other runs remain.
        summary = {
            key: value for key, value in domains.get(source, {}).items() if key in _SUMMARY_KEYS
        }
        notes = list(summary.get("notes", ()))
        for name, target in report["targets"].items():
            notes += list_overlap_warnings(name, target, records[source])
        columns[source] = {
            metric: report["scores"][f"mean/{metric}"],
            CLASS_SCORE_KEYS[metric][0]: class_scores,
            "confusion": confusion,
            "images": sum(target["images"] for target in targets),
            "scored_on": list(report["targets"]),
            "pipeline": targets[0]["pipeline"],
            "data_fingerprint": _join_fingerprints(
                [target.get("data_fingerprint") for target in targets]
            ),
            **summary,
            "notes": notes,
        }
    scores = {f"{source}/{metric}": column[metric] for source, column in columns.items()}
    record, source_records = get_record(first_report), records.values()
    for source_record in source_records:
        if source_record.process_batch and source_record.micro_batch:
            record = record.add_micro_batch(source_record.process_batch, source_record.micro_batch)
    record = replace(
        record,
        sources={
            name: summary
            for source_record in source_records
            for name, summary in source_record.sources.items()
        },
        sample_count=sum(source_record.sample_count or 0 for source_record in source_records)
        or None,
        data_fingerprint=_join_fingerprints(
            [source_record.data_fingerprint for source_record in source_records]
        ),
        max_iters=sum(source_record.max_iters for source_record in source_records),
        settings={
            key: value for key, value in record.settings.items() if not key.endswith(".select")
        },
    )
    return dict(
        first_report,
        scores={**scores, f"mean/{metric}": fmean(scores.values())},
        iteration=record.max_iters,
        protocol=dict(first_report["protocol"], columns="sources"),
        targets=columns,
        training=record.to_dict(),
    )


def _join_fingerprints(fingerprints: list[str | None]) -> str | None:
    return "+".join(map(str, fingerprints)) if all(fingerprints) else None
