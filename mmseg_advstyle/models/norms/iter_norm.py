"""IterNorm (Huang, Zhou, Zhu, Liu and Shao, CVPR 2019)."""

from typing import override

import torch
from mmengine.registry import MODELS
from torch import Tensor

from .whitening import GroupWhitening, compute_batch_moments, compute_image_moments


@MODELS.register_module()
class IterNorm(GroupWhitening):
    """Whitens with the batch's statistics, and keeps a running mean of the whitening matrix.

    The group size behind the AdvStyle paper's row is not published, so the default of 64 is an
    assumption. See :class:`GroupWhitening` for the arguments.
    """

    running_whitening: Tensor

    def __init__(
        self,
        num_features: int,
        *,
        group_size: int = 64,
        iterations: int = 5,
        momentum: float = 0.1,
        eps: float = 1e-5,
    ) -> None:
        super().__init__(
            num_features, group_size=group_size, iterations=iterations, momentum=momentum, eps=eps
        )
        self.register_buffer(
            "running_whitening", torch.eye(self.group_size).repeat(self.group_count, 1, 1)
        )

    @override
    def compute_statistics(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return self.running_centre, self.running_whitening
        mean, covariance = compute_batch_moments(*compute_image_moments(groups))
        whitening = self.compute_whitening_matrix(covariance)
        self.running_centre.lerp_(mean.detach(), self.momentum)
        self.running_whitening.lerp_(whitening.detach(), self.momentum)
        return mean, whitening
