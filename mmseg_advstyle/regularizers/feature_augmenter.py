"""The base class of methods that perturb features with statistics of the batch."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn

from ..core.structures import TrainingBatch
from ..core.validation import check_range
from ..errors import InputError
from .base import FeatureRecorder, Regularizer


class FeatureAugmenter(Regularizer):
    """Replaces the outputs of ``layers`` in the training pass. It adds no loss and no image.

    Args:
        layers: The names of layers whose outputs are (B, C, H, W).
        prob: The probability that a layer's output is perturbed, for the whole batch.
    """

    def __init__(self, layers: Sequence[str], prob: float) -> None:
        super().__init__()
        check_range(type(self).__name__, "prob", prob, 0, 1)
        self.layers, self.prob = layers, prob

    @override
    def bind(self, model: nn.Module, foreground_classes: Sequence[int] | None = None) -> None:
        self.recorder = FeatureRecorder(self.get_layers(model, self.layers), self._transform_output)

    def _transform_output(self, output: Tensor, batch: TrainingBatch) -> Tensor:
        self.check_feature_map(output)
        if len(output) < 2:
            raise InputError(
                f"{type(self).__name__} takes styles from the batch, so it needs at least two "
                f"images in each pass, got {len(output)}. Increase train_dataloader.batch_size."
            )
        # A selection on the device instead of a branch, so that the step stays one graph.
        is_applied = torch.rand((), device=output.device) < self.prob
        features = output.to(torch.promote_types(output.dtype, torch.float32))
        return torch.where(is_applied, self.perturb_features(features).to(output.dtype), output)

    def perturb_features(self, features: Tensor) -> Tensor:
        """Return the perturbed ``features``, (B, C, H, W). Subclasses implement this."""
        raise NotImplementedError

    @override
    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        return {}
