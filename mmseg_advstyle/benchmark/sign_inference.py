"""The throughput of the sign monitor, and of style transfer against Gatys's optimization."""

import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import fmean, median
from timeit import repeat, timeit

import torch
from mmengine.registry import MODELS
from torch import Tensor

from ..core.device import limit_threads
from ..core.filesystem import report_write_errors, write_bytes
from ..signs import SignLoop, UnfamiliarSignWarning
from ..signs.datasets import SignSamples
from ..signs.datasets.images import encode_png, to_array
from ..signs.degradations import SignRust
from ..signs.experiment.tables import Table
from ..signs.store import SignStore
from ..signs.stylizers import NeuralStylizer
from ..signs.stylizers.surface import normalize_exposure

_MAX_EVALUATIONS = 300


def benchmark_loop(
    directory: str | Path,
    *,
    device: str | None = None,
    monitor_image_count: int = 2048,
    transfer_image_count: int = 32,
) -> list[Table]:
    """Time a temporary copy of a trained loop on one thread, on its validation images.

    Each timed call ends by copying its result to the host, so a GPU needs no synchronization.
    """
    SignStore.read_directory(directory)  # raises before an unrelated directory is copied
    with tempfile.TemporaryDirectory() as temporary_directory, limit_threads():
        copied_directory = Path(temporary_directory, "loop")
        with report_write_errors(copied_directory):
            shutil.copytree(directory, copied_directory)
        with (
            SignLoop(copied_directory, device=device) as loop,
            warnings.catch_warnings(action="ignore", category=UnfamiliarSignWarning),
        ):
            return [
                _measure_monitor(loop, Path(temporary_directory), monitor_image_count),
                _measure_style_transfer(loop, transfer_image_count),
            ]


def _apply_rust(loop: SignLoop, samples: SignSamples) -> Tensor:
    return SignRust(1.0, 0.25).apply(
        samples.images, samples.compute_masks(loop.monitor.model.prototypes), 0
    )


def _measure_monitor(loop: SignLoop, image_directory: Path, image_count: int) -> Table:
    samples = loop.splits.validation[torch.arange(image_count) % len(loop.splits.validation)]
    paths: dict[str, list[Path]] = {}
    for name, images in dict(clean=samples.images, rusty=_apply_rust(loop, samples)).items():
        paths[name] = [image_directory / f"{name}{index}.png" for index in range(image_count)]
        for path, image in zip(paths[name], images):
            write_bytes(path, encode_png(to_array(image)))
    arrays, monitor = [to_array(image) for image in samples.images], loop.monitor

    def process_files(name: str) -> None:
        shutil.rmtree(loop.buffer.directory, ignore_errors=True)
        loop.roll_back(loop.store.current_index)  # reopens the buffer
        for images in monitor.iter_batches(paths[name]):
            loop.process_batch(images)

    workloads: dict[str, Callable[[], object]] = {
        "arrays": lambda: monitor(arrays),
        "arrays, one call for each": lambda: [monitor([array]) for array in arrays],
        "PNG files": lambda: monitor(paths["clean"]),
        "PNG files, with buffering": lambda: process_files("clean"),
        "rusty PNG files, with buffering": lambda: process_files("rusty"),
    }
    rows: list[list[object]] = [
        [name, round(image_count / median(repeat(workload, repeat=3, number=1)))]
        for name, workload in workloads.items()
    ]
    return Table(f"Monitoring on {loop.device}, one thread", ["input", "images per second"], rows)


def optimize_style_loss(
    stylizer: NeuralStylizer, image: Tensor, mask: Tensor, style_index: Tensor, target_loss: float
) -> int:
    """Optimize one image with L-BFGS down to ``target_loss``, and return the evaluation count."""
    targets = stylizer.compute_targets(image, mask, style_index)
    pixels = image.clone(memory_format=torch.contiguous_format).requires_grad_()
    evaluation_count = 0
    optimizer = torch.optim.LBFGS(
        [pixels],
        max_iter=_MAX_EVALUATIONS,
        max_eval=_MAX_EVALUATIONS,
        line_search_fn="strong_wolfe",
    )

    def compute_loss() -> Tensor:
        nonlocal evaluation_count
        evaluation_count += 1
        style_loss, content_loss = stylizer.loss(image.lerp(pixels, mask), mask, targets)
        if style_loss.item() <= target_loss:
            raise StopIteration
        loss = (style_loss + stylizer.content_weight * content_loss).sum()
        optimizer.zero_grad()
        loss.backward()
        return loss

    with suppress(StopIteration):
        optimizer.step(compute_loss)
    return evaluation_count


def _measure_style_transfer(loop: SignLoop, image_count: int) -> Table:
    prototypes, (train, validation, stream) = loop.monitor.model.prototypes, loop.splits
    is_neural = loop.config.stylizer["type"] == "NeuralStylizer"
    stylizer = MODELS.build(dict(loop.config.stylizer if is_neural else {}, type="NeuralStylizer"))
    stylizer.to(loop.device)
    styles = _apply_rust(loop, (stream + validation)[: loop.config.buffer.capacity])
    train_masks = train.compute_masks(prototypes)
    training_seconds = timeit(lambda: stylizer.fit(styles, train.images, train_masks, 0), number=1)
    network_seconds = timeit(lambda: stylizer(train.images, train_masks, 0), number=1) / len(train)
    round_size = round(loop.config.augment.copies * len(train))

    samples = validation[torch.linspace(0, len(validation) - 1, image_count).long()]
    masks = samples.compute_masks(prototypes).to(loop.device)
    stylized, _, style_indices = (x.to(loop.device) for x in stylizer(samples.images, masks, 0))
    images, exposures = normalize_exposure(samples.images.to(loop.device), masks)
    stylizer.loss.precision = "fp32"  # L-BFGS requires it, so both methods are evaluated in it
    targets = stylizer.compute_targets(images, masks, style_indices)
    initial_losses = stylizer.loss(images, masks, targets)[0].tolist()
    target_losses = stylizer.loss(stylized / exposures, masks, targets)[0].tolist()
    jobs = list(zip(images.split(1), masks.split(1), style_indices.split(1), target_losses))
    optimize_style_loss(stylizer, *jobs[0])  # warm-up
    pass_counts: list[int] = []
    total_seconds = timeit(
        lambda: pass_counts.extend(optimize_style_loss(stylizer, *job) for job in jobs),
        number=1,
    )
    gatys_seconds = total_seconds / image_count
    durations = {
        f"Gatys: {fmean(pass_counts):.0f} passes (median {median(pass_counts):.0f})": gatys_seconds,
        "NeuralStylizer": network_seconds,
        f"with {training_seconds:.0f} s of training amortized over {round_size:,} images": (
            network_seconds + training_seconds / round_size
        ),
    }
    return Table(
        f"Style transfer to an equal style loss for each of {image_count} images: on average "
        f"{fmean(target_losses):.3f}, from {fmean(initial_losses):.3f}",
        ["method", "ms per image", "speedup"],
        [
            [name, f"{1000 * seconds:.2f}", f"{gatys_seconds / seconds:.1f}"]
            for name, seconds in durations.items()
        ],
    )
