"""Measuring a segmentor's sensitivity to style and corruptions, from labeled source images only."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any, override

import numpy as np
import torch
from matplotlib.figure import Figure
from mmengine.dataset import BaseDataset
from mmseg.structures import SegDataSample
from torch import Tensor

from ..augment.base import StyleAugmenter
from ..augment.input_gradient import compute_input_gradient, probing
from ..core import formats
from ..core.device import autocast
from ..engine.sample_batches import iter_sample_batches
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from ..ops.corruptions import CORRUPTIONS
from ..ops.losses import compute_cross_entropy_sums
from ..ops.metrics import compute_class_iou, compute_confusion_matrix, compute_mean_score
from ..ops.style import compute_style_gradient
from ..ops.upsampling import compute_upsampled_argmax
from ..reports.plots import escape_plot_label, save_figure
from .predictor import SegmentationPredictor

type _Case = tuple[str, float]

_CLEAN: _Case = ("clean", 0.0)
_SHIFT_KINDS = ("random", "worst")
_MIN_CLEAN_IOU = 10
"""Classes with a lower IoU on clean images were not learned, and are not ranked."""


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    """The arguments of :func:`audit`. ``strengths`` and ``severities`` are positive and ascend."""

    strengths: Sequence[float]
    corruptions: Sequence[str]
    severities: Sequence[int]
    image_count: int
    step_count: int


def _scale_to_rms(shift: Tensor, strength: float) -> Tensor:
    return strength * shift / shift.square().mean().sqrt().clamp(min=1e-20)


class _StyleShift(StyleAugmenter):
    """Adds ``shift``, (2, C, 1, 1), to one image's channel means and standard deviations."""

    shift: Tensor

    @override
    def propose(self, mu: Tensor, sigma: Tensor, **context: Any) -> tuple[Tensor, Tensor]:
        self.content = context["content"]
        # A negative standard deviation would invert the image, which no lighting or camera does.
        return mu + self.shift[0], torch.maximum(sigma + self.shift[1], 0.1 * sigma)


class _WorstStyleShift(_StyleShift):
    """Updates ``shift`` by gradient ascent at a fixed RMS ``strength``, then applies it."""

    strength: float
    step_count: int

    @override
    def forward(
        self, images: Tensor, objective: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        assert objective is not None
        for _ in range(self.step_count):
            gradient = compute_input_gradient(super().forward(images), objective)
            direction = torch.cat(compute_style_gradient(gradient, self.content))
            step = _scale_to_rms(direction, self.strength)
            self.shift = _scale_to_rms(self.shift + step, self.strength)
        return super().forward(images)


class _Auditor:
    """Predicts the shifted versions of images, and sums a confusion matrix for each case."""

    def __init__(self, model: DGWrapper, settings: AuditSettings) -> None:
        self.model, self.settings = model, settings
        self.predictor = SegmentationPredictor(model)
        self.confusions: dict[_Case, Any] = defaultdict(int)
        self._arguments = model.normalization.to_augmenter_arguments()

    def add_prediction(self, case: _Case, images: Tensor, sample: SegDataSample) -> None:
        """Predict one normalized image, (1, C, H, W), and count the result for ``case``."""
        self._add_mask(case, self.predictor(images, [sample])[0].pred_sem_seg.data, sample)

    def _add_mask(self, case: _Case, mask: Tensor, sample: SegDataSample) -> None:
        class_count = len(self.model.dataset_meta["classes"])
        matrix = compute_confusion_matrix(
            sample.gt_sem_seg.data, mask, class_count, self.model.ignore_index
        )
        self.confusions[case] += matrix[:-1]

    def add_random_styles(self, images: Tensor, sample: SegDataSample) -> None:
        """Shift the style along one direction, which is seeded and so equal for every model."""
        augmenter = _StyleShift(**self._arguments)
        direction = torch.randn(2, images.shape[1], 1, 1).to(images)
        for strength in self.settings.strengths:
            augmenter.shift = _scale_to_rms(direction, strength)
            self.add_prediction(("random", strength), augmenter(images), sample)

    def add_worst_styles(self, images: Tensor, sample: SegDataSample) -> None:
        """Count the clean image and its worst style of each strength.

        The ascent at each strength starts at the previous result, so its first forward pass
        also gives that result's prediction.
        """
        model, network, outputs = self.model, self.predictor.network, []
        labels = sample.gt_sem_seg.data
        is_reusable = (
            self.predictor.has_head_logits
            and network.out_channels > 1
            and labels.shape[1:] == images.shape[2:]
            and not sample.get("flip")
        )

        def compute_loss(inputs: Tensor) -> Tensor:
            with autocast(model.precision, inputs.device):
                logits = model.compute_logits(
                    inputs.contiguous(memory_format=model.layout), network
                )
            outputs.append(logits.detach())
            return (
                compute_cross_entropy_sums(logits, labels, model.align_corners, model.ignore_index)[
                    0
                ]
                / labels.numel()
            )

        augmenter = _WorstStyleShift(**self._arguments)
        augmenter.shift = images.new_zeros(2, images.shape[1], 1, 1)
        augmenter.step_count = self.settings.step_count
        case, shifted = _CLEAN, images
        for strength in self.settings.strengths:
            augmenter.strength = strength
            outputs.clear()
            with probing(network):
                next_shifted = augmenter(images, compute_loss)
            if is_reusable and outputs:
                mask = compute_upsampled_argmax(
                    outputs[0].float(), images.shape[2:], model.align_corners
                )
                self._add_mask(case, mask, sample)
            else:
                self.add_prediction(case, shifted, sample)
            case, shifted = ("worst", strength), next_shifted
        self.add_prediction(case, shifted, sample)

    def add_corruptions(self, images: Tensor, sample: SegDataSample, seed: int) -> None:
        """Corrupt the network's input. The noise depends only on ``seed`` and the severity."""
        normalization = self.model.normalization
        is_rgb = normalization.is_rgb and images.shape[1] == 3
        pixels = normalization.denormalize(images)[0].permute(1, 2, 0)
        array = (pixels.flip(2) if is_rgb else pixels).contiguous().cpu().numpy()
        for name, severity in product(self.settings.corruptions, self.settings.severities):
            corrupted = CORRUPTIONS[name](array, severity, np.random.default_rng([seed, severity]))
            pixels = torch.from_numpy(corrupted).to(images).permute(2, 0, 1)[None]
            self.add_prediction((name, severity), normalization.normalize_bgr(pixels), sample)


def measure_style_sensitivity(
    model: DGWrapper, dataset: BaseDataset, settings: AuditSettings
) -> dict[str, Any]:
    """Return the content of ``audit.json``."""
    auditor, classes = _Auditor(model, settings), model.dataset_meta["classes"]
    strengths, image_count = settings.strengths, settings.image_count
    batches = iter_sample_batches(model, dataset, image_count, "audit")
    for index, (images, (sample,)) in enumerate(batches):
        auditor.add_random_styles(images, sample)
        auditor.add_worst_styles(images, sample)
        auditor.add_corruptions(images, sample, index)
    confusions = {case: matrix.cpu().numpy() for case, matrix in auditor.confusions.items()}

    # Only labeled classes are scored, so that all points of a curve average the same classes.
    present_classes = [
        name for name, pixel_count in zip(classes, confusions[_CLEAN].sum(1)) if pixel_count
    ]
    if not present_classes:
        raise InputError(
            f"The {image_count} audited images have no labeled pixel. Increase --images."
        )
    iou = {
        case: compute_class_iou(matrix, classes, present_classes)
        for case, matrix in confusions.items()
    }
    curves = {
        kind: [iou[_CLEAN], *(iou[kind, strength] for strength in strengths)]
        for kind in _SHIFT_KINDS
    }
    retained_ratios = {
        name: fmean(point[name] or 0 for point in curves["worst"][1:]) / score
        for name, score in iou[_CLEAN].items()
        if score is not None and score >= _MIN_CLEAN_IOU
    }
    return dict(
        format_version=formats.AUDIT.version,
        strengths=[0.0, *strengths],
        mIoU={
            kind: [compute_mean_score(point) for point in curve] for kind, curve in curves.items()
        },
        iou=curves,
        share_kept=dict(sorted(retained_ratios.items(), key=lambda item: item[1])),
        severities=list(settings.severities),
        corruptions={
            name: [compute_mean_score(iou[name, severity]) for severity in settings.severities]
            for name in settings.corruptions
        },
        images=min(image_count, len(dataset)),
        steps=settings.step_count,
    )


def plot_style_sensitivity(result: dict[str, Any], path: Path) -> None:
    """Plot the mIoU curves of ``result``, and the IoU of its five most sensitive classes."""
    panel_count = 2 + bool(result["corruptions"])
    figure = Figure((5 * panel_count, 4), layout="constrained")
    mean_axes, class_axes, *corruption_axes = figure.subplots(1, panel_count)
    for axes in corruption_axes:
        severities, clean_score = [0, *result["severities"]], result["mIoU"]["worst"][0]
        for name, curve in result["corruptions"].items():
            axes.plot(severities, [clean_score, *curve], marker="o", label=name.replace("_", " "))
        axes.set(title="mIoU under corruptions", xlabel="severity", xticks=severities)
    for kind, curve in result["mIoU"].items():
        mean_axes.plot(result["strengths"], curve, marker="o", label=f"{kind} styles")
    for name in list(result["share_kept"])[:5]:
        curve = [point[name] for point in result["iou"]["worst"]]
        class_axes.plot(result["strengths"], curve, marker="o", label=escape_plot_label(name))
    mean_axes.set(title=f"mIoU on {result['images']} source images")
    class_axes.set(title="IoU of the most sensitive classes, under worst styles")
    for axes in (mean_axes, class_axes):
        axes.set(xlabel="strength (RMS change of style)")
    for axes in figure.axes:
        axes.set(ylim=(0, None))
        if axes.lines:
            axes.legend()
    save_figure(figure, path)
