"""Batch-norm statistics from the target (AdaBN; Li et al., 2016)."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn

from ...data.domains import select_evenly_spaced_indices
from ...errors import InputError
from ..segmenter import Segmenter
from ..segmentor import DGSegmentor
from .pixel_styles import build_network_input, read_packed_frame

_MAX_FRAME_COUNT = 256


type BatchNorm = nn.modules.batchnorm._BatchNorm  # the only base of BN and of a reverted SyncBN


def list_batch_norms(model: nn.Module) -> list[BatchNorm]:
    """List the batch norms of ``model`` that have running statistics."""
    return [
        layer
        for layer in model.modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.track_running_stats
    ]


def iter_frame_batches(
    segmenter: Segmenter, paths: Sequence[Path], style: Tensor | None
) -> Iterator[Tensor]:
    """Yield up to 256 evenly spaced frames as the network's input, (1, C, H, W), in ``style``."""
    for index in select_evenly_spaced_indices(paths, _MAX_FRAME_COUNT):
        yield build_network_input(segmenter, read_packed_frame(segmenter, paths[index], style))


@torch.no_grad()
def adapt_batch_norm(
    model: DGSegmentor,
    batches: Iterable[Tensor],
    target_weight: float,
    layer_count: int | None = None,
) -> None:
    """Move each batch norm's running statistics toward those of ``batches`` by ``target_weight``.

    The variance is that of all values, so it includes the variance between batches. While they
    are collected, each layer normalizes with the statistics of the batches so far.

    Args:
        model: A model in eval mode.
        batches: Normalized images, (B, C, H, W). A batch may have one image.
        target_weight: 1 replaces the statistics, and 0 keeps them.
        layer_count: The number of leading batch norms that change, by default all.

    Raises:
        InputError: The model has no batch norm.
    """
    if not (layers := list_batch_norms(model)):
        raise InputError(
            f"adaptation.batch_norm_weight is {target_weight}, but the model has no batch norm. "
            "Set it to 0, or use another recipe."
        )
    with ExitStack() as hooks:
        for layer in layers[:layer_count]:
            hooks.enter_context(layer.register_forward_pre_hook(_Estimator(layer, target_weight)))
        for images in batches:
            model.compute_logits(images.contiguous(memory_format=model.layout))


class _Estimator:
    """A forward pre-hook that accumulates the moments of one layer's input."""

    def __init__(self, layer: BatchNorm, target_weight: float) -> None:
        self.source = torch.stack(_get_statistics(layer)).double()
        self.target_weight, self.count = target_weight, 0
        self.moments = torch.zeros_like(self.source)

    def __call__(self, layer: BatchNorm, inputs: tuple[Tensor]) -> None:
        features = inputs[0]
        if features.ndim != 4 or features.shape[2:].numel() == 1:
            return  # after global pooling, a frame gives one value, which has no variance
        variance, mean = (x.double() for x in torch.var_mean(features, (0, 2, 3), correction=0))
        count = features[:, 0].numel()
        self.moments += count * torch.stack([mean, variance + mean.square()])
        self.count += count
        mean, mean_square = self.moments / self.count
        target = torch.stack([mean, mean_square - mean.square()])
        for buffer, value in zip(
            _get_statistics(layer), self.source.lerp(target, self.target_weight)
        ):
            buffer.copy_(value)


def _get_statistics(layer: BatchNorm) -> tuple[Tensor, Tensor]:
    assert layer.running_mean is not None and layer.running_var is not None
    return layer.running_mean, layer.running_var
