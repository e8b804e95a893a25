"""The interface of methods that train on unlabeled frames beside the source images."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, override

from torch import Tensor, nn

from ..core.structures import TrainingBatch
from ..regularizers import Regularizer

if TYPE_CHECKING:
    from .wrapper import DGWrapper


class FrameMethod[Model: "DGWrapper"](Regularizer):
    """A regularizer that reads ``batch.frames``, which has a frame for each source image.

    The methods of a model run in their listed order.
    """

    reads_labels = False
    """Whether it trains on the frames' pseudo-labels."""
    writes_labels = False
    """Whether it computes the frames' pseudo-labels."""

    @override
    def select_layers(self, model: nn.Module) -> Sequence[nn.Module]:
        return ()

    def transform_batch(self, batch: TrainingBatch, model: Model) -> TrainingBatch:
        """Return ``batch`` with other images or labels, before the augmenter runs."""
        return batch

    def compute_frame_losses(self, batch: TrainingBatch, model: Model) -> dict[str, Tensor]:
        """Run further passes of ``model`` after the main one, and return their losses."""
        return {}

    @override
    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        return {}
