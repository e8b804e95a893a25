"""The base of switchable whitening and IterNorm: grouped moments and Newton's iteration."""

from typing import override

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.nn.functional import all_reduce

from ...errors import InputError


def compute_newton_whitening(covariance: Tensor, iterations: int) -> Tensor:
    """Approximate the inverse square root of each matrix in ``covariance``, (..., G, G)."""
    trace = covariance.diagonal(dim1=-2, dim2=-1).sum(-1)[..., None, None]
    normalized = covariance / trace
    estimate = torch.eye(covariance.shape[-1], dtype=trace.dtype, device=trace.device)
    for _ in range(iterations):
        estimate = 1.5 * estimate - 0.5 * estimate @ estimate @ estimate @ normalized
    return estimate * trace.rsqrt()


def compute_image_moments(groups: Tensor) -> tuple[Tensor, Tensor]:
    """Compute the mean (B, K, G, 1) and biased covariance (B, K, G, G) of (B, K, G, HW) groups."""
    mean = groups.mean(-1, keepdim=True)
    centered = groups - mean
    return mean, centered @ centered.mT / groups.shape[-1]


def compute_batch_moments(mean: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
    """Pool :func:`compute_image_moments` over the equally sized batches of all ranks."""
    batch_mean = _average_over_ranks(mean.mean(0))
    offset = mean - batch_mean
    return batch_mean, _average_over_ranks((covariance + offset @ offset.mT).mean(0))


def _average_over_ranks(value: Tensor) -> Tensor:
    if dist.is_available() and dist.is_initialized():
        return all_reduce(value) / dist.get_world_size()
    return value


class GroupWhitening(nn.Module):
    """Whitens groups of channels in float32, then scales and shifts each channel.

    Args:
        num_features: The number of channels.
        group_size: Channels in a group; a layer with fewer channels is one group.
        iterations: Steps of Newton's iteration.
        momentum: The weight of a new batch in the running statistics.
        eps: Added to the covariance's diagonal.
    """

    running_centre: Tensor

    def __init__(
        self, num_features: int, *, group_size: int, iterations: int, momentum: float, eps: float
    ) -> None:
        super().__init__()
        self.group_size = min(group_size, num_features)
        if num_features % self.group_size:
            raise InputError(f"group_size={group_size} does not divide {num_features} channels.")
        self.group_count = num_features // self.group_size
        self.iterations = iterations
        self.momentum = momentum
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))
        # A state-dict key. Not `running_mean`: the batch norm that this replaces has one.
        self.register_buffer("running_centre", torch.zeros(self.group_count, self.group_size, 1))

    @override
    def forward(self, features: Tensor) -> Tensor:
        shape = (self.group_count, self.group_size, 1)
        with torch.autocast(features.device.type, enabled=False):
            groups = features.to(self.weight.dtype).reshape(features.shape[0], *shape[:2], -1)
            groups = groups.contiguous()
            mean, whitening = self.compute_statistics(groups)
            result = (self.weight.view(shape) * whitening) @ (groups - mean) + self.bias.view(shape)
        memory_format = torch.contiguous_format if features.is_contiguous() else torch.channels_last
        return result.reshape(features.shape).to(features.dtype, memory_format=memory_format)

    def compute_statistics(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the mean and the whitening matrices for ``groups``, (B, K, G, HW)."""
        raise NotImplementedError

    def compute_whitening_matrix(self, covariance: Tensor) -> Tensor:
        """Approximate the inverse square root of ``covariance`` plus ``eps`` on its diagonal."""
        identity = torch.eye(self.group_size, dtype=covariance.dtype, device=covariance.device)
        return compute_newton_whitening(covariance + self.eps * identity, self.iterations)
