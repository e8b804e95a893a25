"""The instance norm of IBN (affine) and ISW (not affine)."""

from typing import override

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class InstanceNorm(nn.InstanceNorm2d):
    """PyTorch's instance norm without running statistics, keeping a channels-last layout.

    The stock layer makes a contiguous copy, and returns one, which slows every layer after it.
    """

    def __init__(self, num_features: int, *, affine: bool = True, eps: float = 1e-5) -> None:
        super().__init__(num_features, eps=eps, affine=affine)

    @override
    def forward(self, features: Tensor) -> Tensor:
        if features.is_contiguous() or torch.onnx.is_in_onnx_export():
            return super().forward(features)
        # Batch norm of one image is its instance norm, and has channels-last kernels.
        outputs = [
            F.batch_norm(image, None, None, self.weight, self.bias, training=True, eps=self.eps)
            for image in features.split(1)
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)
