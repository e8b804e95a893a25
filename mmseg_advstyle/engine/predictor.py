"""The task-neutral interface for prediction."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from mmengine.structures import BaseDataElement
from torch import Tensor

if TYPE_CHECKING:
    from .wrapper import DGWrapper

PREDICTOR_KEY = "predictor"
"""The key of an evaluation batch that holds the predictor for ``val_step`` and ``test_step``."""


class Predictor(ABC):
    """Maps images to data samples with predictions.

    A predictor may copy the weights, so build a new one after they change.

    Args:
        model: A wrapped model in eval mode.
    """

    uses_model_precision = True
    """Whether ``model.precision`` applies. Otherwise, the predictions are computed in fp32."""

    def __init__(self, model: "DGWrapper") -> None:
        self.model = model

    @abstractmethod
    def __call__(self, inputs: Tensor, data_samples: Any) -> list[BaseDataElement]:
        """Return the data samples with predictions for normalized ``inputs``, (B, C, H, W)."""

    @torch.no_grad()
    def predict_batch(self, batch: Mapping[str, Any]) -> list[BaseDataElement]:
        """Preprocess and predict a loader's batch, whose images may differ in shape."""
        return [
            sample
            for uniform_batch in split_by_image_shape(batch)
            for sample in self._predict_uniform_batch(uniform_batch)
        ]

    def _predict_uniform_batch(self, batch: dict[str, Any]) -> list[BaseDataElement]:
        return self(**self.model.data_preprocessor(batch, False))


def split_by_image_shape(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return ``batch`` as one batch, or as one for each image if their shapes differ."""
    fields = {key: value for key, value in batch.items() if key != PREDICTOR_KEY}
    images = fields["inputs"]
    if isinstance(images, Tensor) or len({image.shape for image in images}) == 1:
        return [fields]
    return [
        {key: value[index : index + 1] for key, value in fields.items()}
        for index in range(len(images))
    ]
