"""The adapter of the training step for MMSegmentation."""

import warnings
from typing import Any, override

from mmengine.structures import PixelData
from mmseg.models.decode_heads import Mask2FormerHead, MaskFormerHead
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.segmentors import BaseSegmentor, EncoderDecoder
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.utils.data import DataLoader

from ..core.structures import Targets, TrainingBatch, get_label_maps
from ..engine.wrapper import DGWrapper, build_inner_model
from ..errors import InputError
from ..ops.color import apply_jitter
from ..ops.filters import apply_separable_filter
from ..ops.geometry import resize_labels
from ..ops.losses import compute_cross_entropy_sums
from ..regularizers import FeatureRecorder
from .datasets.tensor_samples import build_tensor_loader
from .heads.base import CrossEntropyHead
from .heads.mask_classification import convert_scores_to_logits
from .heads.stock_losses import adapt_stock_losses
from .predictor import SegmentationPredictor, has_plain_logits
from .preprocessor import PLAIN_PREPROCESSOR_TYPES


def _build_metainfo(images: Tensor) -> dict[str, Any]:
    return dict.fromkeys(("ori_shape", "img_shape", "pad_shape"), images.shape[2:])


@MODELS.register_module()
class DGSegmentor(DGWrapper):
    """Trains any MMSegmentation segmentor for domain generalization.

    Args:
        segmentor: The segmentor's type, its whole config, or the built model.
        **kwargs: The arguments of :class:`DGWrapper`, such as ``augmenter``. All other keys go to
            the segmentor, so changing ``type`` is enough to wrap an existing config.
    """

    # Cityscapes' train ids of traffic lights, signs, people and vehicles.
    foreground_classes = (6, 7, *range(11, 19))

    def __init__(
        self, segmentor: str | dict[str, Any] | nn.Module = "EncoderDecoder", **kwargs: Any
    ) -> None:
        with warnings.catch_warnings():
            # MMSegmentation suggests out_channels=1 for every two-class head, but 2 is valid.
            warnings.filterwarnings("ignore", "For binary segmentation, we suggest")
            inner, wrapper_kwargs = build_inner_model(MODELS, segmentor, kwargs)
        super().__init__(inner, **wrapper_kwargs)

        head = self.decode_head
        cascade: Any = head if isinstance(head, nn.ModuleList) else [head]
        self.ignore_index = getattr(cascade[-1], "ignore_index", 255)
        self._logit_recorder = FeatureRecorder(
            [stage.conv_seg for stage in cascade if hasattr(stage, "conv_seg")][-1:]
        )
        self._has_plain_logits = has_plain_logits(inner)
        has_plain_loss = getattr(head, "has_plain_loss", False)
        if has_plain_loss and type(inner) is EncoderDecoder and not self.with_auxiliary_head:
            self.mean_loss_key = "decode.loss_ce"
        for module in self._list_heads():
            adapt_stock_losses(module)
        self._needs_data_samples = not self.has_static_step
        preprocessor = self.data_preprocessor
        self.takes_tensor_batches = (
            not self._needs_data_samples
            and type(preprocessor) in PLAIN_PREPROCESSOR_TYPES
            and (preprocessor.size, preprocessor.size_divisor) == (None, 1)
            and preprocessor.batch_augments is None
        )

    def _list_heads(self) -> list[BaseDecodeHead]:
        return [module for module in self.modules() if isinstance(module, BaseDecodeHead)]

    @property
    @override
    def has_static_step(self) -> bool:
        return (
            type(self.inner) is EncoderDecoder
            and all(
                isinstance(head, CrossEntropyHead) and not head.uses_stock_loss
                for head in self._list_heads()
            )
            and super().has_static_step
        )

    @override
    def build_batch(self, images: Tensor, targets: Targets) -> TrainingBatch:
        labels = get_label_maps(targets)
        if not self._needs_data_samples:
            return TrainingBatch(images, labels)
        if isinstance(targets, Tensor):
            metainfo = _build_metainfo(images)
            targets = [
                SegDataSample(gt_sem_seg=PixelData(data=label), metainfo=metainfo)
                for label in labels.long().split(1)
            ]
        return TrainingBatch(images, labels, data_samples=targets)

    def compute_logits(self, images: Tensor, network: BaseSegmentor | None = None) -> Tensor:
        """Return the logits (B, classes, h, w) of normalized ``images``, at any resolution.

        Args:
            images: The images, (B, C, H, W).
            network: A copy of the wrapped segmentor to run instead of it, such as a teacher.
        """
        network = self.inner if network is None else network
        if self._has_plain_logits:
            return network(images, mode="tensor")
        metainfo = [_build_metainfo(images) for _ in range(len(images))]
        output = network.encode_decode(images, metainfo)
        is_scores = isinstance(network.decode_head, Mask2FormerHead | MaskFormerHead)
        return convert_scores_to_logits(output) if is_scores else output

    @override
    def compute_per_image_losses(self, images: Tensor, targets: Targets) -> Tensor:
        logits = self.compute_logits(images)
        sums, counts = compute_cross_entropy_sums(
            logits, get_label_maps(targets), self.align_corners, self.ignore_index
        )
        return sums / counts.clamp(min=1)

    @override
    def compute_image_weights(self, targets: Tensor) -> Tensor:
        counts = (targets != self.ignore_index).sum((1, 2))
        return counts.to(next(self.parameters()).dtype) / counts.sum().clamp(min=1)

    @override
    def compute_task_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if batch.loss_weights is not None:
            raise InputError(
                "A regularizer weights each image's loss, which only a classifier supports. "
                "Remove it from model.regularizers."
            )
        targets = batch.targets if batch.data_samples is None else batch.data_samples
        with self._logit_recorder.record(batch) as outputs:
            losses = self.inner.loss(batch.images, targets)
        if batch.augmented_count and outputs:
            # These are only logged, so the head's resolution suffices. MMEngine would add a key
            # that contains "loss" to the objective.
            logits, clean_count = outputs[-1].detach(), batch.clean_count
            labels = resize_labels(batch.targets, logits.shape[2:], self.align_corners)
            sums, counts = compute_cross_entropy_sums(logits, labels, False, self.ignore_index)
            for name, rows in (
                ("clean_ce", slice(clean_count)),
                ("adv_ce", slice(clean_count, None)),
            ):
                if len(sums[rows]):
                    losses[name] = sums[rows].sum() / counts[rows].sum().clamp(min=1)
        return losses

    @override
    def build_predictor(self) -> SegmentationPredictor:
        return SegmentationPredictor(self)

    @override
    def build_tensor_loader(self, loader: DataLoader[Any]) -> DataLoader[Any] | None:
        return build_tensor_loader(loader) if self.takes_tensor_batches else None

    def preprocess_tensors(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        """Apply the batch's ``jitter`` and ``blur`` to its BGR ``inputs``, and normalize them."""
        images = batch["inputs"].float()
        if "jitter" in batch:
            images = apply_jitter(images.flip(1) / 255, batch["jitter"]).flip(1) * 255
        if "blur" in batch:
            images = apply_separable_filter(images, batch["blur"])
        images = self.normalization.normalize_bgr(images).contiguous()
        return dict(inputs=images, data_samples=batch["data_samples"])
