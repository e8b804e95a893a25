"""The part of a report that describes an adaptation to unlabeled frames."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

_MAX_UNREPORTED_DROP = 1.0  # points of mIoU


def get_scores_before(report: Mapping[str, Any]) -> dict[str, float]:
    """Return the original model's score on each target that it was evaluated on in the same way.

    The ``mean`` is included if that applies to all targets.
    """
    stored = report.get("adaptation", {}).get("scores_before")
    if not stored or report["protocol"]["tta"]:
        return {}
    scores = {
        name: stored[name]["score"]
        for name, target in report["targets"].items()
        if name in stored and stored[name]["data_fingerprint"] == target.get("data_fingerprint")
    }
    is_complete = len(scores) == len(report["targets"])
    return dict(scores, mean=fmean(scores.values())) if is_complete else scores


def describe_adaptation(adaptation: Mapping[str, Any]) -> list[str]:
    """Return sentences on the frames, the teacher and the acceptance test of one adaptation."""
    frames, (before, after) = adaptation["frames"], adaptation["validation"].values()
    dropped = [f"{frames[kind]:,} {kind}" for kind in ("duplicate", "blank") if frames[kind]]
    sentences = [
        f"Adapted from {adaptation['original']} on {len(frames['names']):,} of the "
        f"{frames['found']:,} frames in {', '.join(frames['sources'])}"
        + (f" ({', '.join(dropped)})." if dropped else ".")
    ]
    if failures := frames["failures"]:
        sentences.append(f"{len(failures):,} of the files could not be read. {failures[0]}")
    if adaptation["teacher"] == adaptation["original"]:
        sentences.append("The frames were labeled by the model itself.")
    elif adaptation["teacher"]:
        sentences.append(f"The frames were labeled by {adaptation['teacher']}.")
    if "source_mIoU" in after:
        data = "held-out source" if adaptation["is_source_held_out"] else "source training"
        sentences.append(
            f"The mIoU on {data} images went from {before['source_mIoU']:.1f} to "
            f"{after['source_mIoU']:.1f}."
        )
    if "restyled_mIoU" in before:
        sentences.append(
            f"On such images in the frames' colors, it went from {before['restyled_mIoU']:.1f} to "
            f"{after['restyled_mIoU']:.1f}."
        )
    return sentences


def collect_adaptation_warnings(report: Mapping[str, Any]) -> list[str]:
    """List what a reader of an adapted model's scores must know."""
    if not (adaptation := report.get("adaptation")):
        return []
    notes = [f"Rejected: {violation}" for violation in adaptation["violations"]]
    if adaptation["source_free"]:
        notes.append(
            "Adapted without source data, so no true label has tested the result. Label a few "
            "frames, and compare it with the original on those."
        )
    metric = report["metric"]
    for name, before in get_scores_before(report).items():
        after = report["scores"][f"{name}/{metric}"]
        if name in report["targets"] and before - after > _MAX_UNREPORTED_DROP:
            notes.append(
                f"{name}: adaptation lowered the {metric} from {before:.1f} to {after:.1f}. The "
                f"acceptance test uses no target label. For this target, keep "
                f"{adaptation['original']}."
            )
    return notes + [
        f"{name}: {count:,} of its {target['images']:,} images were adapted on, without labels."
        for name, target in report["targets"].items()
        if (count := target.get("adaptation_frames"))
    ]
