"""SHADE's style hallucination (Zhao, Zhong, Zhao, Sebe and Lee, ECCV 2022)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import override

import torch
from mmengine.dist import all_gather_object
from mmengine.registry import HOOKS, MODELS
from torch import Tensor, nn

from ..augment import probing
from ..core.structures import TrainingBatch
from ..core.validation import check_range
from ..errors import InputError
from ..ops.style import compute_style_statistics
from .base import FeatureRecorder, Regularizer
from .schedule import ScheduleArgumentsHook, ScheduleContext, ScheduledMethod


def sample_farthest_points(points: Tensor, count: int) -> Tensor:
    """Select ``count`` rows of ``points``: the first, then always the farthest from the others."""
    indices, distances = [0], torch.full_like(points[:, 0], torch.inf)
    for _ in range(count - 1):
        distances = distances.minimum((points - points[indices[-1]]).square().sum(1))
        indices.append(int(distances.argmax()))
    return points[indices]


class _StopForward(Exception):
    """Ends a forward pass after the layer whose style is recorded."""


@MODELS.register_module()
class StyleHallucination(Regularizer, ScheduledMethod):
    """Gives the shallow features of the augmented images a random mixture of basis styles.

    It adds no loss. The basis is selected from the styles of all training images, and is the same
    on all ranks. The defaults are SHADE's.

    Args:
        layer: The name of the layer whose output is augmented.
        channels: The channel count of that output, which is also the number of basis styles.
        concentration: Of the mixture's Dirichlet distribution. By default ``1 / channels``.
        epochs: The interval between two selections. The first precedes the first iteration.
        stop_ratio: The fraction of the run after which the basis is fixed.
    """

    augments_features = True
    basis: Tensor

    def __init__(
        self,
        *,
        layer: str = "backbone.maxpool",
        channels: int = 64,
        concentration: float | None = None,
        epochs: int = 3,
        stop_ratio: float = 0.95,
    ) -> None:
        super().__init__()
        self.layer, self.epochs, self.stop_ratio = layer, epochs, stop_ratio
        self.concentration = concentration or 1 / channels
        self.register_buffer("basis", torch.zeros(channels, 2 * channels))

    @override
    def bind(self, model: nn.Module, foreground_classes: Sequence[int] | None = None) -> None:
        self.recorder = FeatureRecorder([self.get_layer(model, self.layer)], self._augment_features)

    def _augment_features(self, output: Tensor, batch: TrainingBatch) -> Tensor:
        self.check_is_scheduled()
        augmented_count = batch.augmented_count
        clean, features = output.split([len(output) - augmented_count, augmented_count])
        mu, sigma = compute_style_statistics(features.detach())
        concentration = mu.new_full((len(mu), len(self.basis)), self.concentration)
        weights = torch.distributions.Dirichlet(concentration, validate_args=False).sample()
        new_mu, new_sigma = (weights[:, :, None] * self.basis).sum(1)[:, :, None, None].chunk(2, 1)
        gain = new_sigma / sigma
        return torch.cat([clean, (features * gain + (new_mu - mu * gain)).to(output.dtype)])

    @override
    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        return {}

    @override
    def start_schedule(self, context: ScheduleContext) -> None:
        check_range("StyleHallucination", "epochs", self.epochs, 1)
        check_range("StyleHallucination", "stop_ratio", self.stop_ratio, 0)

    @override
    def is_update_due(self, context: ScheduleContext) -> bool:
        is_before_stop = context.iteration <= self.stop_ratio * context.max_iters
        return is_before_stop and context.iteration % (self.epochs * context.epoch_length) == 0

    @override
    @torch.no_grad()
    def update_state(self, context: ScheduleContext) -> None:
        model, styles = context.model, []

        def record_style(layer: nn.Module, inputs: object, output: Tensor) -> None:
            styles.append(torch.cat(compute_style_statistics(output), 1).flatten(1).cpu())
            raise _StopForward

        with probing(model), model.get_submodule(self.layer).register_forward_hook(record_style):
            for batch in context.iter_source_batches("basis styles"):
                with suppress(_StopForward):
                    model(model.data_preprocessor(batch, True)["inputs"])
        self.select_basis(torch.cat([s for shard in all_gather_object(styles) for s in shard]))

    def select_basis(self, styles: Tensor) -> None:
        """Select the basis from the means and standard deviations ``styles``, (N, 2C)."""
        if styles.shape[1] != self.basis.shape[1]:
            raise InputError(
                f"StyleHallucination: {self.layer} needs channels={styles.shape[1] // 2}, "
                f"got {len(self.basis)}."
            )
        self.basis.copy_(sample_farthest_points(styles, len(self.basis)))
        self.is_scheduled = True  # a caller without a runner selects the basis itself


@HOOKS.register_module()
class StyleBasisHook(ScheduleArgumentsHook):
    """Sets ``epochs`` and ``stop_ratio`` of :class:`StyleHallucination`."""

    method_type = StyleHallucination
    argument_names = ("epochs", "stop_ratio")
