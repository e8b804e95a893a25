"""Labeling frames with a frozen teacher, once, on disk."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import barrier, get_dist_info
from mmseg.structures import SegDataSample
from torch import Tensor

from ...adaptation.frame_selection import FrameManifest, StoredFrame, compute_key
from ...core.distributed import run_on_main_rank
from ...core.filesystem import compute_digest, write_bytes
from ...core.parallel import submit_ahead
from ...core.progress import show_progress
from ...core.structures import IGNORE_INDEX
from ...data.domains import map_with_progress, select_evenly_spaced_indices
from ...data.input_pipeline import PackedImage
from ...ops.upsampling import compute_upsampled_argmax
from ..segmenter import Segmenter
from .frame_dataset import read_stored_map
from .pixel_styles import read_packed_frame
from .prototypes import ClassPrototypes, extract_features
from .settings import LabelSettings

LABEL_SUFFIX, _CONFIDENCE_SUFFIX = ".png", ".confidence.png"
_PROTOTYPE_FRAME_COUNT = 64
_LEVEL_COUNT = 256
_ALWAYS_KEPT_LEVEL = round(0.9 * (_LEVEL_COUNT - 1))


def store_pseudo_labels(
    teacher: Segmenter,
    manifest: FrameManifest,
    directory: Path,
    settings: LabelSettings,
    style: Tensor | None = None,
) -> str:
    """Write the labels that ``directory`` lacks, divided among the ranks. All must call this.

    The teacher sees each frame with the channel statistics ``style``, if they are given.

    Returns:
        The name of their subdirectory, which identifies the teacher and ``settings``.
    """
    checkpoint_digest = compute_digest(teacher.model.input_paths[0])
    inference = teacher.model.test_cfg, teacher.model.cfg.get("test_pipeline")
    stores_confidence = settings.keep_ratio < 1
    inputs = [checkpoint_digest, inference, settings.scales, settings.flip, style]
    # Prototypes make each frame's labels depend on the other frames.
    uses_prototypes = settings.prototype_weight > 0
    key = compute_key(inputs + [manifest.filename, settings.prototype_weight] * uses_prototypes)
    labels = directory / f"labels-{key}"
    rank, world_size = get_dist_info()
    frames = list({frame.digest: frame for frame in manifest.frames}.values())
    last_suffix = _CONFIDENCE_SUFFIX if stores_confidence else LABEL_SUFFIX
    pending = [
        frame
        for frame in frames[rank::world_size]
        if not (labels / f"{frame.digest}{last_suffix}").exists()
    ]

    def read_frame(frame: StoredFrame) -> PackedImage:
        return read_packed_frame(teacher, directory / frame.path, style)

    def predict_maps() -> Iterator[tuple[str, np.ndarray]]:
        prototypes = None
        if uses_prototypes and pending:
            indices = select_evenly_spaced_indices(frames, _PROTOTYPE_FRAME_COUNT)
            prototypes = estimate_prototypes(teacher, (read_frame(frames[i]) for i in indices))
        jobs = submit_ahead(read_frame, pending)
        progress = show_progress(jobs, "labeling", len(pending))
        for frame, future in progress:
            maps = predict_pseudo_label(teacher, future.result(), settings, prototypes)
            yield from ((frame.digest + suffix, pixels) for suffix, pixels in maps.items())

    for _, future in submit_ahead(lambda job: _write_map(labels / job[0], job[1]), predict_maps()):
        future.result()
    barrier()
    if not stores_confidence:
        return labels.name
    selected = directory / f"labels-{compute_key([key, manifest.filename, settings.keep_ratio])}"
    run_on_main_rank(lambda: _select_confident_pixels(frames, labels, selected, settings))
    return selected.name


def _write_map(path: Path, pixels: np.ndarray) -> None:
    write_bytes(path, cv2.imencode(".png", pixels)[1].data)


@torch.no_grad()
def predict_pseudo_label(
    teacher: Segmenter,
    packed: PackedImage,
    settings: LabelSettings,
    prototypes: ClassPrototypes | None = None,
) -> dict[str, np.ndarray]:
    """Return a frame's maps, (H, W) uint8, by the suffixes of their files.

    These are the labels and, if ``settings.keep_ratio`` needs them, their confidences times 255.
    """
    size, align_corners = tuple(packed["data_samples"].ori_shape), teacher.model.align_corners
    views = [
        _predict_view(teacher, packed, scale, is_flipped)
        for scale in settings.scales
        for is_flipped in (False, True)[: 1 + settings.flip]
    ]
    logits = views[0]  # a single view's logits are upsampled, as in evaluation
    if len(views) > 1:
        view_size = max(view.shape[2:] for view in views)
        views = [F.interpolate(view, view_size, None, "bilinear", align_corners) for view in views]
        logits = torch.stack([view.softmax(1) for view in views]).mean(0).clamp(min=1e-8).log()
    if prototypes and (features := extract_features(teacher, packed)) is not None:
        cosines = prototypes.compute_similarities(features)[None]
        cosines = F.interpolate(cosines, logits.shape[2:], mode="bilinear")
        logits = logits + settings.prototype_weight * cosines
    maps = {LABEL_SUFFIX: compute_upsampled_argmax(logits, size, align_corners)[0]}
    if settings.keep_ratio < 1:
        confidence = logits.softmax(1).amax(1, keepdim=True) * (_LEVEL_COUNT - 1)
        confidence = F.interpolate(confidence, size, None, "bilinear", align_corners)
        maps[_CONFIDENCE_SUFFIX] = confidence[0, 0].round()
    return {suffix: values.byte().cpu().numpy() for suffix, values in maps.items()}


def estimate_prototypes(
    teacher: Segmenter, frames: Iterable[PackedImage]
) -> ClassPrototypes | None:
    """Estimate the classes' prototypes on ``frames``, if the teacher has feature maps."""
    return ClassPrototypes.estimate(
        (features, _predict_view(teacher, frame, 1, False)[0].softmax(0))
        for frame in frames
        if (features := extract_features(teacher, frame)) is not None
    )


def _predict_view(teacher: Segmenter, packed: PackedImage, scale: float, flip: bool) -> Tensor:
    """Return the logits, (1, classes, h, w), of the scaled and possibly mirrored frame."""
    pixels = packed["inputs"][None]
    if scale != 1:
        pixels = F.interpolate(pixels.float(), None, scale, "bilinear", antialias=True)
    size = tuple(pixels.shape[2:])
    sample = SegDataSample(metainfo=dict(ori_shape=size, img_shape=size))
    pixels = pixels[0].flip(2) if flip else pixels[0]
    (logits,) = teacher.predict_logits([dict(inputs=pixels, data_samples=sample)])
    return logits[None].flip(3) if flip else logits[None]


def compute_confidence_thresholds(histograms: np.ndarray, keep_ratio: float) -> np.ndarray:
    """Return the lowest kept confidence level of each class, given its row of pixel counts."""
    counts_from_level = histograms[:, ::-1].cumsum(1)[:, ::-1]
    is_enough = counts_from_level >= keep_ratio * counts_from_level[:, :1]
    return np.minimum(is_enough.sum(1) - 1, _ALWAYS_KEPT_LEVEL)


def _select_confident_pixels(
    frames: Sequence[StoredFrame], source: Path, output: Path, settings: LabelSettings
) -> None:
    """Copy the labels in ``source`` to ``output``, without each class's least confident pixels."""

    def read_maps(frame: StoredFrame) -> list[np.ndarray]:
        suffixes = LABEL_SUFFIX, _CONFIDENCE_SUFFIX
        return [read_stored_map(source / f"{frame.digest}{suffix}") for suffix in suffixes]

    def count_levels(frame: StoredFrame) -> np.ndarray:
        ranges = [0, _LEVEL_COUNT] * 2
        return cv2.calcHist(read_maps(frame), [0, 1], None, [_LEVEL_COUNT] * 2, ranges)

    def write_label(frame: StoredFrame) -> None:
        label, confidence = read_maps(frame)
        label[confidence < thresholds[label]] = IGNORE_INDEX
        _write_map(output / f"{frame.digest}.png", label)

    if pending := [frame for frame in frames if not (output / f"{frame.digest}.png").exists()]:
        histograms = np.zeros((_LEVEL_COUNT,) * 2)
        for _, future in submit_ahead(count_levels, frames):
            histograms += future.result()
        thresholds = compute_confidence_thresholds(histograms, settings.keep_ratio)
        for _ in map_with_progress(write_label, pending, "confident pixels"):
            pass
