"""ADA: adversarial data augmentation (Volpi et al., NeurIPS 2018)."""

from typing import Any, override

import torch
from mmpretrain.registry import MODELS
from torch import Tensor

from ...core.structures import TrainingBatch
from .adversarial_pool import Pool, PoolClassifier, concatenate_pools


@MODELS.register_module()
class ADA(PoolClassifier):
    """Trains on the source and a pool, to which each round adds perturbed images of both.

    An augmenter applies to the batches that are sampled from both.

    Args:
        image_count: The largest number of images in a round. With ``None``, each round perturbs
            all images, which doubles their number.
        clamp: Clamp to the range of valid pixels after the last step.
        **kwargs: See :class:`PoolClassifier`.
    """

    def __init__(
        self,
        *,
        rounds: int = 6,
        steps: int = 15,
        image_count: int | None = 10000,
        clamp: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(rounds=rounds, steps=steps, **kwargs)
        self.image_count, self.clamp = image_count, clamp

    @override
    def compute_round_size(self, source_size: int, earlier_sizes: list[int]) -> int:
        total_size = source_size + sum(earlier_sizes)
        return min(total_size, self.image_count or total_size)

    @override
    def generate_round(self, source: Pool, count: int) -> Pool:
        origins = concatenate_pools(source, self.pool).sample_subset(count)
        return self.generate_adversarial_samples(origins)

    @override
    def _run_ascent(self, images: Tensor, labels: Tensor) -> Tensor:
        images = super()._run_ascent(images, labels)
        low, high = (self.normalization.normalize(images.new_tensor(value)) for value in (0, 255))
        return images.clamp(low, high) if self.clamp else images

    @override
    def compute_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        if self.pool is not None:
            # Each row is replaced with the probability of the pool's images among all images.
            images, labels = self.pool.sample_batch(len(batch.images))
            pool_ratio = self.pool.size / (self.pool.size + self.source_size)
            is_replaced = torch.rand(len(images), device=images.device) < pool_ratio
            batch = TrainingBatch(
                torch.where(is_replaced.view(-1, 1, 1, 1), images, batch.images),
                torch.where(is_replaced, labels, batch.targets),
            )
        return super().compute_losses(batch)
