"""The head of a network that predicts a set of masks, each with a class."""

from collections import defaultdict
from collections.abc import Sequence
from typing import override

import torch
from mmseg.registry import MODELS
from torch import Tensor

from ...core.structures import Targets, get_label_maps
from ...errors import InputError
from ...models.backbones.huggingface import MaskPredictions
from .logits import LogitsHead


def convert_scores_to_logits(scores: Tensor) -> Tensor:
    """Return logits whose softmax is the class ``scores``, (B, classes, h, w), over their sum.

    A class's score is the sum, over the queries, of its probability times that of the mask. Used
    as a logit, it would give an almost uniform softmax, and the gradient of the wrong loss.
    """
    return (scores.float() + 1e-6).log()


@MODELS.register_module()
class MaskClassificationHead(LogitsHead):
    """Trains Mask2Former with its own set loss, and converts its masks to per-pixel logits.

    Args:
        num_classes: The number of classes.
        ignore_index: The label of the pixels that belong to no mask.
    """

    def __init__(self, num_classes: int, *, ignore_index: int = 255) -> None:
        super().__init__(num_classes, ignore_index=ignore_index)

    @property
    @override
    def has_plain_loss(self) -> bool:
        return False

    @override
    def forward(self, inputs: Sequence[object]) -> Tensor:
        predictions = inputs[0]
        if not isinstance(predictions, MaskPredictions):
            raise InputError(
                "MaskClassificationHead needs a Mask2Former in model.backbone. For a network that "
                "returns logits, use LogitsHead."
            )
        with torch.autocast(predictions.mask_logits.device.type, enabled=False):
            probabilities = predictions.class_logits.float().softmax(2)[:, :, :-1]
            masks = predictions.mask_logits.float().sigmoid()
            scores = torch.einsum("bqc,bqhw->bchw", probabilities, masks)
        return super().forward([convert_scores_to_logits(scores)])

    @override
    def loss(
        self, inputs: Sequence[MaskPredictions], batch_data_samples: Targets, train_cfg: object
    ) -> dict[str, Tensor]:
        self.forward(inputs)  # for the regularizers and the log, which record the logits
        predictions, labels = inputs[0], get_label_maps(batch_data_samples).long()
        classes = [label[label != self.ignore_index].unique() for label in labels]
        masks = [(label == ids[:, None, None]).float() for label, ids in zip(labels, classes)]
        auxiliary_logits = [
            {key: logits.float() for key, logits in layer.items()}
            for layer in predictions.auxiliary_logits or ()
        ]
        with torch.autocast(labels.device.type, enabled=False):
            layer_losses = predictions.compute_losses(
                predictions.mask_logits.float(),
                predictions.class_logits.float(),
                masks,
                classes,
                auxiliary_logits,
            )
        losses: dict[str, Tensor] = defaultdict(lambda: labels.new_zeros((), dtype=torch.float32))
        for key, loss in layer_losses.items():  # an earlier layer's key ends with its index
            losses[key.rstrip("_0123456789")] += loss
        return dict(losses)
