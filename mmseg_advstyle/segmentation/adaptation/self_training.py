"""Self-training: an EMA teacher (DACS, DAFormer), ClassMix, and masked consistency (MIC)."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import override

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from ...core.structures import IGNORE_INDEX, TrainingBatch
from ...core.validation import check_range
from ...engine.frame_method import FrameMethod
from ...models.teacher import Teacher
from ...ops.losses import compute_cross_entropy_sums
from ...ops.mixing import sample_block_mask, sample_class_mask
from ...ops.upsampling import compute_upsampled_argmax
from ...regularizers.schedule import ScheduleContext, ScheduledMethod
from ..segmentor import DGSegmentor
from .batch_norm import list_batch_norms
from .colors import perturb_images

_EMA_HORIZONS_PER_RUN = 40


@MODELS.register_module()
class EMATeacher(FrameMethod[DGSegmentor], ScheduledMethod):
    """Labels the frames with an exponential moving average of the model.

    Before iteration ``t``, the teacher keeps ``min(1 - 1 / (t + 1), alpha)`` of its weights. Each
    pseudo-label's weight is the fraction of the batch's pixels whose confidence reaches
    ``threshold``.

    Args:
        alpha: The decay. By default ``1 - 40 / max_iters``, which is 0.999 for 40,000 iterations.
        threshold: The probability from which a pixel counts as confident.
    """

    writes_labels = True

    def __init__(self, alpha: float | None = None, threshold: float = 0.968) -> None:
        super().__init__()
        check_range("EMATeacher", "alpha", alpha or 0, 0, 1)
        check_range("EMATeacher", "threshold", threshold, 0, 1)
        self.alpha, self.threshold = alpha, threshold

    @override
    def bind(self, model: nn.Module, foreground_classes: Sequence[int] | None = None) -> None:
        super().bind(model)
        self.teacher = Teacher(model)

    @override
    def is_update_due(self, context: ScheduleContext) -> bool:
        return True

    @override
    def update_state(self, context: ScheduleContext) -> None:
        default_alpha = max(1 - _EMA_HORIZONS_PER_RUN / context.max_iters, 0)
        alpha = default_alpha if self.alpha is None else self.alpha
        self.teacher.momentum = max(1 / (context.iteration + 1), 1 - alpha)
        self.teacher.update_weights(context.model)

    @override
    @torch.no_grad()
    def transform_batch(self, batch: TrainingBatch, model: DGSegmentor) -> TrainingBatch:
        self.check_is_scheduled()
        frames = batch.get_frames()
        images = frames.images.contiguous(memory_format=model.layout)
        logits = model.compute_logits(images, self.teacher.network).float()
        if logits.shape[1] == 1:
            logits = F.pad(logits, (0, 0, 0, 0, 1, 0))  # softmax(0, x) = sigmoid(x)
        size, is_valid = images.shape[2:], frames.labels != IGNORE_INDEX
        labels = compute_upsampled_argmax(logits, size, model.align_corners)
        # Upsampling one channel instead of all classes saves most of the memory.
        confidence = logits.softmax(1).amax(1, keepdim=True)
        confidence = F.interpolate(confidence, size, None, "bilinear", model.align_corners)[:, 0]
        weight = ((confidence >= self.threshold) & is_valid).sum() / is_valid.sum().clamp(min=1)
        labels = torch.where(is_valid, labels, IGNORE_INDEX)
        return replace(batch, frames=replace(frames, labels=labels, weight=weight))


def _compute_weighted_loss(
    model: DGSegmentor, images: Tensor, labels: Tensor, weights: Tensor
) -> Tensor:
    """Return the mean of weight times cross-entropy over the labeled pixels."""
    logits = model.compute_logits(images.contiguous(memory_format=model.layout))
    sums, counts = compute_cross_entropy_sums(
        logits, labels, model.align_corners, IGNORE_INDEX, weights
    )
    return sums.sum() / counts.sum().clamp(min=1)


@MODELS.register_module()
class ClassMix(FrameMethod[DGSegmentor]):
    """Adds the loss on each frame with half of its source image's classes pasted onto it.

    Args:
        loss_weight: The weight of the loss.
        jitter: The strength of the color jitter after mixing. With 0, there is no blur either.
    """

    reads_labels = True

    def __init__(self, loss_weight: float = 1.0, jitter: float = 0.2) -> None:
        super().__init__()
        check_range("ClassMix", "jitter", jitter, 0, 1)
        self.loss_weight, self.jitter = loss_weight, jitter

    @override
    def compute_frame_losses(self, batch: TrainingBatch, model: DGSegmentor) -> dict[str, Tensor]:
        frames = batch.get_frames()
        count = len(frames.images)  # augmented copies may follow the source images
        is_source = sample_class_mask(batch.targets[:count])
        images = torch.where(is_source[:, None], batch.images[:count], frames.images)
        loss = _compute_weighted_loss(
            model,
            perturb_images(images, model, self.jitter),
            torch.where(is_source, batch.targets[:count], frames.labels),
            torch.where(is_source, 1.0, frames.weight),
        )
        return dict(loss_mix=self.loss_weight * loss, pseudo_weight=frames.weight)


@contextmanager
def _freeze_running_statistics(model: nn.Module) -> Iterator[None]:
    layers = list_batch_norms(model)
    momenta = [layer.momentum for layer in layers]
    for layer in layers:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in zip(layers, momenta):
            layer.momentum = momentum


@MODELS.register_module()
class MaskedConsistency(FrameMethod[DGSegmentor]):
    """Adds the loss of predicting a frame's pseudo-labels with most of its blocks hidden (MIC).

    The masked frames do not update the running statistics of batch norm.

    Args:
        hidden_ratio: The probability that a block is set to the mean color.
        block_count: The number of blocks along the crop's shorter side.
        loss_weight: The weight of the loss.
        jitter: The strength of the color jitter before masking. With 0, there is no blur either.
    """

    reads_labels = True

    def __init__(
        self,
        hidden_ratio: float = 0.7,
        block_count: int = 12,
        loss_weight: float = 1.0,
        jitter: float = 0.2,
    ) -> None:
        super().__init__()
        check_range("MaskedConsistency", "hidden_ratio", hidden_ratio, 0, 1)
        check_range("MaskedConsistency", "block_count", block_count, 1)
        check_range("MaskedConsistency", "jitter", jitter, 0, 1)
        self.hidden_ratio, self.block_count = hidden_ratio, block_count
        self.loss_weight, self.jitter = loss_weight, jitter

    @override
    def compute_frame_losses(self, batch: TrainingBatch, model: DGSegmentor) -> dict[str, Tensor]:
        frames = batch.get_frames()
        images = perturb_images(frames.images, model, self.jitter)
        block_size = max(min(images.shape[2:]) // self.block_count, 1)
        images = images * sample_block_mask(images, block_size, self.hidden_ratio)
        with _freeze_running_statistics(model):
            loss = _compute_weighted_loss(model, images, frames.labels, frames.weight)
        return dict(loss_masked=self.loss_weight * loss)
