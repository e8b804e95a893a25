"""An experiment's ``report.json`` and ``report.html``."""

import io
import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ...core.device import resolve_precision
from ...core.filesystem import write_json
from ...core.run_record import RunRecord, select_recorded_settings
from ...core.settings import flatten_settings
from ...data.fingerprints import compute_digest
from ...reports.html import HTML_FILENAME, render_page
from ...reports.images import encode_data_uri
from ...reports.plots import escape_plot_label
from ...reports.schema import REPORT_FILENAME, Report, build_report, list_overlap_warnings
from ..datasets import SignSamples
from ..datasets.images import encode_png, to_array
from ..store import read_examples
from ..vpe import VPE
from .resume_check import compute_data_fingerprint
from .stages import CLEAN, Experiment, StageResult
from .tables import iter_tables

_GALLERY_SIZE = 12
_MAX_TICK_COUNT = 50


def count_training_images(test_set: SignSamples, splits: Iterable[SignSamples]) -> dict[str, int]:
    """Count the ``images`` of ``test_set``, and the ``training_images`` also in ``splits``."""

    def compute_digests(samples: SignSamples) -> list[bytes]:
        return [compute_digest(image.numpy().tobytes()) for image in samples.images]

    training_digests = {digest for samples in splits for digest in compute_digests(samples)}
    overlap_count = sum(digest in training_digests for digest in compute_digests(test_set))
    return dict(images=len(test_set), training_images=overlap_count)


def write_report(experiment: Experiment, results: Mapping[str, StageResult]) -> Report:
    """Write the report files for the stage ``results``, and return the report."""
    config, loop, degradation = experiment.config, experiment.loop, experiment.first_degradation
    clean_samples = experiment.test_sets[CLEAN]
    models = dict(before=results["before"]["tests"], after=results["rounds"][degradation]["tests"])
    overlap = count_training_images(clean_samples, loop.splits)
    fingerprint = compute_data_fingerprint(experiment.prototypes, [clean_samples])
    targets = {
        f"{model}/{target}": scores[test]
        | overlap
        | dict(pipeline=config.experiment.degradations.get(test), data_fingerprint=fingerprint)
        for model, scores in (models | results["baselines"]).items()
        for target, test in ((CLEAN, CLEAN), ("degraded", degradation))
    }
    sections = {key: value for key, value in config.settings.items() if key not in ("seed", "name")}
    notes = [
        config.experiment.note,
        *loop.store.rounds[0].notes,
        *experiment.dataset.notes,
        *list_overlap_warnings("test", overlap, RunRecord()),
    ]
    report = build_report(
        name=config.name,
        metric="f1",
        scores={f"{name}/f1": scores["f1"] for name, scores in targets.items()},
        seed=config.seed,
        iteration=config.train.iterations,
        protocol=dict(selection="last", tta=False),
        precision=resolve_precision(loop.monitor.model.precision, loop.device),
        device=loop.device,
        classes=experiment.prototypes.names,
        targets=targets,
        training=dict(
            max_iters=config.train.iterations,
            total_batch=config.train.batch_size,
            pictures={name: len(samples) for name, samples in loop.splits._asdict().items()},
            settings=select_recorded_settings(flatten_settings(sections)),
        ),
        results=results,
        notes=[note for note in notes if note],
    )
    write_json(experiment.work_dir / REPORT_FILENAME, report)
    render_page(
        Path(__file__).with_name("signs.html"),
        experiment.work_dir / HTML_FILENAME,
        report=report,
        tables=list(iter_tables(report)),
        galleries=_build_galleries(experiment, results["rounds"]),
        confusion=encode_data_uri(_plot_confusion_matrices(report)),
    )
    return report


def _encode_images(images: Tensor) -> list[str]:
    """Return data URIs of images scaled to the full range, since many are nearly black."""
    scaled = images * (255 / images.amax((1, 2, 3), True).clamp_min(1))
    return [encode_data_uri(encode_png(to_array(image))) for image in scaled.round().byte()]


@torch.no_grad()
def _reconstruct_images(model: VPE, images: Tensor) -> Tensor:
    return (model.decode(model.embed(images)).sigmoid() * 255).byte()


def _build_galleries(
    experiment: Experiment, round_names: Iterable[str]
) -> dict[str, dict[str, list[str]]]:
    """Return the data URIs of each row of each gallery, by their titles."""
    degradation, test_sets = experiment.first_degradation, experiment.test_sets
    generator = torch.Generator().manual_seed(0)
    rows = torch.randperm(len(test_sets[CLEAN]), generator=generator)[:_GALLERY_SIZE]
    clean, degraded = test_sets[CLEAN][rows], test_sets[degradation][rows]
    before, after = (experiment.load_monitor_after(index).model for index in (0, 1))
    galleries = {
        "Reconstructions of random test images": {
            "prototype": experiment.prototypes.images[clean.labels],
            CLEAN: clean.images,
            "decoded": _reconstruct_images(before, clean.images),
            degradation: degraded.images,
            "decoded before": _reconstruct_images(before, degraded.images),
            "decoded after": _reconstruct_images(after, degraded.images),
        }
    }
    for index, name in enumerate(round_names, 1):
        examples = read_examples(experiment.loop.store.get_round_directory(index)).unbind(1)
        galleries[f"Stylized samples: {name}"] = dict(zip(("content", "style", "result"), examples))
    return {
        title: {name: _encode_images(images) for name, images in gallery.items()}
        for title, gallery in galleries.items()
    }


def _plot_confusion_matrices(report: Report) -> bytes:
    """Return a PNG of the first four targets: before and after, on clean and degraded images."""
    figure, names = Figure((11, 11), layout="constrained"), report["classes"]
    ticks = range(0, len(names), math.ceil(len(names) / _MAX_TICK_COUNT))
    labels = [escape_plot_label(names[tick][:20]) for tick in ticks]
    for axes, (title, target) in zip(figure.subplots(2, 2).flat, report["targets"].items()):
        counts = np.array(target["confusion"])
        ratios = counts / counts.sum(1, keepdims=True).clip(1)
        axes.imshow(ratios**0.5, cmap="Blues", vmin=0, vmax=1)
        axes.set(title=title.replace("/", ", "), xlabel="predicted", ylabel="true")
        axes.set_xticks(ticks, labels, rotation=90, fontsize=7)
        axes.set_yticks(ticks, labels, fontsize=7)
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=100)
    return file.getvalue()
