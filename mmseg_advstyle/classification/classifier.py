"""The adapter of the training step for MMPretrain. Without an augmenter it is ERM."""

from typing import Any, override

import torch
import torch.nn.functional as F
from mmengine.model import BaseModel
from mmpretrain.models import ClsHead, CrossEntropyLoss, ImageClassifier, MultiLabelClsHead
from mmpretrain.registry import MODELS
from torch import Tensor, nn

from ..core.device import autocast
from ..core.structures import Targets, TrainingBatch
from ..engine.wrapper import DGWrapper, build_inner_model
from ..errors import InputError
from .labels import get_labels, to_data_samples
from .predictor import ClassificationPredictor


def _has_plain_loss(model: BaseModel) -> bool:
    """Return whether the model's whole loss is the mean cross-entropy of its logits."""
    head = getattr(model, "head", None)
    loss: Any = getattr(head, "loss_module", None)
    return (
        type(model).loss is ImageClassifier.loss
        and isinstance(head, ClsHead)
        and (type(head).loss, type(head)._get_loss) == (ClsHead.loss, ClsHead._get_loss)
        and type(loss) is CrossEntropyLoss
        and (loss.reduction, loss.loss_weight, loss.class_weight) == ("mean", 1, None)
        and not (loss.use_sigmoid or loss.use_soft or head.cal_acc)
    )


def _cast_to_float(features: Any) -> Any:
    if isinstance(features, (tuple, list)):
        return type(features)(map(_cast_to_float, features))
    return features.float() if isinstance(features, Tensor) else features


def split_cross_entropies(per_image_losses: Tensor, clean_count: int) -> dict[str, Tensor]:
    """Return the mean loss of the clean and of the augmented images, if there are the latter."""
    clean, augmented = per_image_losses[:clean_count], per_image_losses[clean_count:]
    losses_by_name = dict(clean_ce=clean, adv_ce=augmented) if len(augmented) else {}
    return {name: losses.detach().mean() for name, losses in losses_by_name.items() if len(losses)}


@MODELS.register_module()
class DGClassifier(DGWrapper):
    """Trains any MMPretrain classifier for domain generalization.

    Args:
        classifier: The classifier's type, its whole config, or the built model.
        **kwargs: The arguments of :class:`DGWrapper`, such as ``augmenter``. All other keys go to
            the classifier, so changing ``type`` is enough to wrap an existing config.
    """

    def __init__(
        self, classifier: str | dict[str, Any] | nn.Module = "ImageClassifier", **kwargs: Any
    ) -> None:
        inner, wrapper_kwargs = build_inner_model(MODELS, classifier, kwargs)
        super().__init__(inner, **wrapper_kwargs)
        head = getattr(inner, "head", None)
        # Batch augmentations, such as Mixup, set this flag.
        self.uses_soft_labels = bool(getattr(self.data_preprocessor, "to_onehot", False))
        self._has_plain_loss = _has_plain_loss(inner) and not self.uses_soft_labels
        self._is_multi_label = isinstance(head, MultiLabelClsHead)
        self._needs_data_samples = not (
            self._has_plain_loss or getattr(head, "takes_labels", False)
        )
        self.mean_loss_key = "loss" if self._has_plain_loss else None
        self.predicts_with_autocast = type(inner).predict is ImageClassifier.predict

    @property
    @override
    def has_static_step(self) -> bool:
        return type(self) is DGClassifier and self._has_plain_loss and super().has_static_step

    @override
    def build_batch(self, images: Tensor, targets: Targets) -> TrainingBatch:
        labels = get_labels(targets).to(images.device, non_blocking=True)
        if not isinstance(targets, Tensor):
            samples = targets if self._needs_data_samples else None
            return TrainingBatch(images, labels, data_samples=samples)
        if self.uses_soft_labels:
            raise InputError(
                "Batch augmentations need data samples. Use BatchPreprocessor, or set "
                "train_dataloader.collate_fn.type=default_collate."
            )
        return TrainingBatch(images, labels)

    @override
    def compute_per_image_losses(self, images: Tensor, targets: Targets) -> Tensor:
        logits = self.inner(images, mode="tensor")
        if isinstance(logits, (tuple, list)):  # a head with two branches predicts by their sum
            logits = sum(logits)
        if not isinstance(logits, Tensor):
            raise InputError(
                "An adversarial augmenter needs a classifier that returns one tensor of logits, "
                f"got {type(logits).__name__}."
            )
        logits, labels = logits.float(), get_labels(targets).to(logits.device)
        if not self._is_multi_label:
            return F.cross_entropy(logits, labels, reduction="none")
        if not labels.is_floating_point():
            classes = torch.arange(logits.shape[1], device=logits.device)
            labels = (labels.view(len(labels), -1, 1) == classes).any(1)
        return F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none").mean(1)

    @override
    def compute_task_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if self._has_plain_loss:
            losses = self.compute_per_image_losses(batch.images, batch.targets)
            weighted_losses = losses if batch.loss_weights is None else losses * batch.loss_weights
            return dict(
                loss=weighted_losses.mean(), **split_cross_entropies(losses, batch.clean_count)
            )
        if batch.loss_weights is not None:
            raise InputError(
                "A regularizer weights each image's loss, which needs a head with a plain "
                "cross-entropy. Use one, or disable the weights (JiGen: classify_shuffled=True)."
            )
        if not self._needs_data_samples:
            return self.inner.loss(batch.images, batch.targets)
        return self.inner.loss(batch.images, batch.data_samples or to_data_samples(batch.targets))

    @override
    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        if mode != "predict" or not self.predicts_with_autocast:
            return super().forward(inputs, data_samples, mode)
        with autocast(self.precision, inputs.device):
            features = self.inner.extract_feat(inputs.contiguous(memory_format=self.layout))
        # The head runs in fp32, since bf16 would round close scores to ties.
        return self.head.predict(_cast_to_float(features), data_samples)

    @override
    def build_predictor(self) -> ClassificationPredictor:
        return ClassificationPredictor(self)
