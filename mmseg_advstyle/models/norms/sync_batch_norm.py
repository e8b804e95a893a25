"""Synchronized batch norm that ``torch.compile`` traces without a graph break."""

from typing import override

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed._functional_collectives import all_reduce, wait_tensor


class TraceableSyncBatchNorm(nn.SyncBatchNorm):
    """``nn.SyncBatchNorm`` with one differentiable all-reduce and no read of a device value.

    Batch sizes may differ between ranks, but must be at least 1.
    """

    @override
    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and dist.is_initialized()):
            return super().forward(input)
        values = input.to(torch.promote_types(input.dtype, torch.float32))
        mean, variance, count = self._compute_global_statistics(values)
        if self.track_running_stats:
            self._update_running_statistics(mean, variance * count / (count - 1))
        shape = (-1,) + (1,) * (input.dim() - 2)
        scale = (variance + self.eps).rsqrt().to(values.dtype)
        if self.affine:
            scale = scale * self.weight
        output = (values - mean.to(values.dtype).view(shape)) * scale.view(shape)
        return (output + self.bias.view(shape) if self.bias is not None else output).to(input.dtype)

    def _compute_global_statistics(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each channel's mean, biased variance and element count over all ranks."""
        variance, mean = torch.var_mean(values, [0, *range(2, values.dim())], correction=0)
        # In float32, E[x^2] - E[x]^2 cancels if the mean is far above the standard deviation.
        variance, mean = variance.double(), mean.double()
        moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        sums = moments * (values.numel() // values.shape[1])
        group = self.process_group or dist.group.WORLD
        assert group is not None
        sums = wait_tensor(all_reduce(sums, "sum", group))
        count = sums[0].detach()
        mean = sums[1] / count
        return mean, (sums[2] / count - mean.square()).clamp_min(0), count

    @torch.no_grad()
    def _update_running_statistics(self, mean: Tensor, variance: Tensor) -> None:
        assert self.num_batches_tracked is not None
        self.num_batches_tracked.add_(1)
        momentum = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        for running, value in ((self.running_mean, mean), (self.running_var, variance)):
            assert running is not None
            running.add_((value.to(running.dtype) - running) * momentum)


def convert_to_traceable(model: nn.Module) -> None:
    """Convert each stock ``SyncBatchNorm`` in place, so that DDP and optimizers stay valid."""
    for layer in model.modules():
        if type(layer).forward is nn.SyncBatchNorm.forward:
            layer.__class__ = TraceableSyncBatchNorm
