"""The baseline for speed: a direct implementation of the paper's pseudo-code in plain PyTorch."""

from typing import Any, override

import torch
import torch.nn.functional as F
from mmseg.models.segmentors import EncoderDecoder
from mmseg.registry import MODELS
from torch import Tensor

from ..models.norms.instance_norm import InstanceNorm
from ..regularizers import FeatureRecorder


@MODELS.register_module()
class ReferenceAdvStyle(EncoderDecoder):
    """fp32, contiguous tensors, weight gradients in the style pass, and no clamp.

    It computes no accuracy, and its style pass skips the auxiliary head.

    Args:
        gamma: The step size.
        bf16: Run the forward passes under bfloat16 autocast.
        isw: Add ISW's loss on the outputs of the instance norms, with a mask of all covariances.
    """

    def __init__(
        self, gamma: float = 3.0, bf16: bool = False, isw: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.gamma, self.bf16 = gamma, bf16
        self.norm_outputs = FeatureRecorder(
            module for module in self.modules() if isw and isinstance(module, InstanceNorm)
        )

    def _compute_main_loss(self, features: Any, labels: Tensor) -> Tensor:
        logits = self.decode_head(features)
        logits = F.interpolate(logits, labels.shape[1:], mode="bilinear", align_corners=True)
        return F.cross_entropy(logits, labels, ignore_index=255)

    @override
    def loss(self, inputs: Tensor, data_samples: Any) -> dict[str, Tensor]:
        labels = torch.cat([sample.gt_sem_seg.data for sample in data_samples])
        mu = inputs.mean((2, 3), keepdim=True)
        sigma = (inputs.var((2, 3), keepdim=True) + 1e-5).sqrt()
        content = (inputs - mu) / sigma
        mu, sigma = mu.requires_grad_(), sigma.requires_grad_()

        self.eval()
        with torch.autocast(inputs.device.type, torch.bfloat16, self.bf16):
            loss = self._compute_main_loss(self.extract_feat(content * sigma + mu), labels)
        loss.backward()
        self.train()
        self.zero_grad()
        with torch.no_grad():
            assert mu.grad is not None and sigma.grad is not None
            augmented = content * (sigma + self.gamma * sigma.grad) + (mu + self.gamma * mu.grad)

        with torch.autocast(inputs.device.type, torch.bfloat16, self.bf16):
            return self._compute_losses(torch.cat([inputs, augmented]), torch.cat([labels, labels]))

    def _compute_losses(self, images: Tensor, labels: Tensor) -> dict[str, Tensor]:
        with self.norm_outputs as normalized:
            features = self.extract_feat(images)
        aux_logits = self.auxiliary_head(features)
        aux_labels = F.interpolate(labels[:, None].float(), aux_logits.shape[2:])[:, 0].long()
        losses = {
            "decode.loss_ce": self._compute_main_loss(features, labels),
            "aux.loss_ce": 0.4 * F.cross_entropy(aux_logits, aux_labels, ignore_index=255),
        }
        for index, rows in enumerate(output.flatten(2) for output in normalized):
            covariance = rows @ rows.mT / (rows.shape[2] - 1)
            losses[f"loss_isw{index}"] = 0.2 * covariance.triu(1).abs().mean()
        return losses
