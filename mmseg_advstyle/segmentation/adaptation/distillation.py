"""Training on the stored labels of a frozen teacher."""

from dataclasses import replace
from typing import override

import torch
from mmseg.registry import MODELS

from ...core.structures import TrainingBatch
from ...core.validation import check_range
from ...engine.frame_method import FrameMethod
from ...ops.mixing import sample_class_mask, subsample_frequent_classes
from ..segmentor import DGSegmentor
from .colors import perturb_images


@MODELS.register_module()
class Distillation(FrameMethod[DGSegmentor]):
    """Replaces source images by pseudo-labeled frames, so the step costs what training does.

    The model's own losses and augmenter then apply, whatever its head is.

    Args:
        frame_prob: The probability that an image is replaced by its frame.
        mix_prob: The probability that a replaced image keeps half of its classes (ClassMix).
        jitter: The strength of the frames' color jitter. With 0, they are not blurred either.
        class_balance: The exponent of :func:`subsample_frequent_classes`; 0 keeps all labels.
    """

    reads_labels = True

    def __init__(
        self,
        frame_prob: float = 0.75,
        mix_prob: float = 0.0,
        jitter: float = 0.1,
        class_balance: float = 0.5,
    ) -> None:
        super().__init__()
        self.frame_prob, self.mix_prob = frame_prob, mix_prob
        self.jitter, self.class_balance = jitter, class_balance
        for name in ("frame_prob", "mix_prob", "jitter", "class_balance"):
            check_range("Distillation", name, getattr(self, name), 0, 1)

    @override
    def transform_batch(self, batch: TrainingBatch, model: DGSegmentor) -> TrainingBatch:
        frames = batch.get_frames()
        uniform = torch.rand(2, len(batch.images), 1, 1, device=batch.images.device)
        is_pasted = (uniform[0] < self.mix_prob) & sample_class_mask(batch.targets)
        is_source = (uniform[1] >= self.frame_prob) | is_pasted
        images = perturb_images(frames.images, model, self.jitter)
        images = torch.where(is_source[:, None], batch.images, images)
        labels = torch.where(is_source, batch.targets, frames.labels)
        if self.class_balance:
            labels = subsample_frequent_classes(labels, self.class_balance)
        return replace(batch, images=images, targets=labels)
