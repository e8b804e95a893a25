"""JiGen: jigsaw puzzles as a second task (Carlucci et al., CVPR 2019)."""

import itertools
from dataclasses import replace
from functools import cache
from typing import override

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from ...core.structures import Normalization, TrainingBatch
from ...core.validation import check_range
from ...ops.color import compute_luma
from ...regularizers import Regularizer


@cache
def generate_permutations(count: int) -> np.ndarray:
    """Return the identity and ``count`` permutations of 9, each the farthest from those before."""
    flattened = itertools.chain.from_iterable(itertools.permutations(range(9)))
    candidates = np.fromiter(flattened, np.int8).reshape(-1, 9).T.copy()
    indices, min_distances = [0], np.full(candidates.shape[1], 9, np.int8)
    for _ in range(count):
        distances = (candidates != candidates[:, indices[-1], None]).sum(0, dtype=np.int8)
        min_distances = np.minimum(min_distances, distances)
        indices.append(int(min_distances.argmax()))
    return candidates[:, indices].T.astype(np.int64)


@MODELS.register_module()
class JiGen(Regularizer):
    """Shuffles the 3 x 3 tiles of some images, and trains a second head to predict the permutation.

    The tiles are centered. Up to two pixels of a side that three does not divide are unchanged.

    Args:
        in_channels: The width of the pooled features.
        weight: The weight of the permutation loss.
        permutation_count: The number of permutations besides the identity.
        unshuffled_prob: The probability that an image is skipped. The others get any permutation,
            including the identity.
        grayscale_prob: The probability that a tile is converted to grayscale.
        classify_shuffled: Whether shuffled images get the class loss too. ``False`` needs a head
            with a plain cross-entropy.
    """

    orders: Tensor
    """The permutations, (permutation_count + 1, 9)."""

    def __init__(
        self,
        in_channels: int,
        *,
        weight: float = 0.7,
        permutation_count: int = 30,
        unshuffled_prob: float = 0.9,
        grayscale_prob: float = 0.1,
        classify_shuffled: bool = True,
    ) -> None:
        super().__init__()
        check_range("JiGen", "permutation_count", permutation_count, 1, 1000)
        check_range("JiGen", "unshuffled_prob", unshuffled_prob, 0, 1)
        check_range("JiGen", "grayscale_prob", grayscale_prob, 0, 1)
        self.weight, self.classify_shuffled = weight, classify_shuffled
        self.unshuffled_prob, self.grayscale_prob = unshuffled_prob, grayscale_prob
        self.fc = nn.Linear(in_channels, permutation_count + 1)
        self.register_buffer("orders", torch.tensor(generate_permutations(permutation_count)))

    @override
    def select_layers(self, model: nn.Module) -> list[nn.Module]:
        # Not a submodule: it belongs to the model, which moves it between devices.
        vars(self)["data_preprocessor"] = model.data_preprocessor
        return [self.get_layer(model, "neck" if model.with_neck else "backbone")]

    @override
    def prepare_batch(self, batch: TrainingBatch) -> TrainingBatch:
        batch_size, device = len(batch.images), batch.images.device
        indices = torch.randint(len(self.orders), (batch_size,), device=device)
        indices = indices * (torch.rand(batch_size, device=device) >= self.unshuffled_prob)
        is_gray = torch.rand(batch_size, 9, device=device) < self.grayscale_prob
        images = self.shuffle_tiles(batch.images, self.orders[indices], is_gray)
        targets = {**batch.auxiliary_targets, "permutation": indices}
        batch = replace(batch, images=images, auxiliary_targets=targets)
        if self.classify_shuffled:
            return batch
        # With these weights, the mean class loss is that of the unshuffled images.
        weights = (indices == 0) * batch_size / (indices == 0).sum().clamp(min=1)
        return replace(batch, loss_weights=weights)

    def shuffle_tiles(self, images: Tensor, permutations: Tensor, is_gray: Tensor) -> Tensor:
        """Move tile ``permutations[b, n]`` of image ``b`` to position ``n``.

        Args:
            images: Normalized images, (B, C, H, W).
            permutations: Tile indices in row-major order, (B, 9).
            is_gray: The positions to convert to grayscale, (B, 9).
        """
        batch_size, channels, height, width = images.shape
        rows, columns = (slice(n % 3 // 2, n % 3 // 2 + n // 3 * 3) for n in (height, width))
        grid = images[..., rows, columns].unflatten(3, (3, -1)).unflatten(2, (3, -1))
        tiles = grid.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)
        tiles = tiles[torch.arange(batch_size, device=images.device)[:, None], permutations]
        if channels == 3:
            normalization = Normalization.from_preprocessor(self.data_preprocessor)
            pixels = normalization.denormalize(tiles)
            luma = compute_luma(pixels if normalization.is_rgb else pixels.flip(2))
            tiles = torch.where(
                is_gray[..., None, None, None], normalization.normalize(luma), tiles
            )
        result = images.clone()
        grid = tiles.unflatten(1, (3, 3)).permute(0, 3, 1, 4, 2, 5)
        result[..., rows, columns] = grid.flatten(4).flatten(2, 3)
        return result

    @override
    def compute_losses(self, features: list[Tensor], batch: TrainingBatch) -> dict[str, Tensor]:
        logits = self.fc(features[-1][-1]).float()  # MMPretrain's modules return a tuple of stages
        loss = F.cross_entropy(logits, batch.auxiliary_targets["permutation"])
        return dict(loss_puzzle=self.weight * loss)
