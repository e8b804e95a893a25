"""Switchable whitening (Pan, Zhan, Shi, Tang and Luo, ICCV 2019), as RobustNet uses it."""

from typing import override

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from .whitening import GroupWhitening, compute_batch_moments, compute_image_moments


@MODELS.register_module()
class SwitchableWhitening(GroupWhitening):
    """Whitens with a learned mix of the batch's statistics and the single image's.

    See :class:`GroupWhitening` for the arguments.
    """

    running_covariance: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        group_size: int = 16,
        iterations: int = 5,
        momentum: float = 0.01,
        eps: float = 1e-5,
    ) -> None:
        super().__init__(
            num_features, group_size=group_size, iterations=iterations, momentum=momentum, eps=eps
        )
        self.mean_logits = nn.Parameter(torch.ones(2))  # batch, image
        self.covariance_logits = nn.Parameter(torch.ones(2))
        self.register_buffer(
            "running_covariance", torch.zeros(self.group_count, self.group_size, self.group_size)
        )

    @override
    def compute_statistics(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        mean, covariance = compute_image_moments(groups)
        if self.training:
            batch_mean, batch_covariance = compute_batch_moments(mean, covariance)
            self.running_centre.lerp_(batch_mean.detach(), self.momentum)
            self.running_covariance.lerp_(batch_covariance.detach(), self.momentum)
        else:
            batch_mean, batch_covariance = self.running_centre, self.running_covariance
        mean_weights, covariance_weights = (
            self.mean_logits.softmax(0),
            self.covariance_logits.softmax(0),
        )
        mean = mean_weights[0] * batch_mean + mean_weights[1] * mean
        covariance = covariance_weights[0] * batch_covariance + covariance_weights[1] * covariance
        return mean, self.compute_whitening_matrix(covariance)
