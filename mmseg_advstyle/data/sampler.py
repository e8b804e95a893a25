"""The infinite, resumable order of training samples, with RobustNet's class-uniform sampling."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self, override

import numpy as np
from mmengine.dist import get_dist_info, sync_random_seed
from mmengine.logging import print_log
from mmengine.registry import DATA_SAMPLERS
from torch.utils.data import Dataset, Sampler

from ..core.seeding import EPOCH_STREAM, SAMPLE_STREAM, derive_seed, seed_host
from ..errors import InputError
from .centroids import collect_class_centroids
from .domains import unwrap_index


class SeededIndex(int):
    """An index with the seed of its augmentation, and a point ``(x, y)`` that its crop contains."""

    seed: int
    center: tuple[int, int] | None

    @override
    def __new__(cls, index: int, seed: int = 0, center: tuple[int, int] | None = None) -> Self:
        instance = super().__new__(cls, index)
        instance.seed, instance.center = seed, center
        return instance


def fetch_sample(dataset: Dataset[Any], index: int) -> Any:
    """Return ``dataset[index]``, with the seed and center of a :class:`SeededIndex` applied.

    Stock data sets ignore both, and stock wrappers drop them when they convert the index.
    """
    if not isinstance(index, SeededIndex):
        return dataset[index]
    inner_dataset, inner_index = unwrap_index(dataset, index)
    seed_host(index.seed)
    return inner_dataset[SeededIndex(inner_index, index.seed, index.center)]


class ResumableSampler(Sampler[int]):
    """The base of infinite samplers that can start at any position.

    Args:
        seed: The run's seed. By default a random one, equal on all ranks.
    """

    def __init__(self, seed: int | None) -> None:
        self.seed = sync_random_seed() if seed is None else seed
        self.rank, self.world_size = get_dist_info()
        self._start = 0

    def skip(self, num_samples: int) -> None:
        """Make the next iterator omit this rank's first ``num_samples``, without loading them."""
        self._start = num_samples

    def _iter_from(self, start: int) -> Iterator[int]:
        raise NotImplementedError

    @override
    def __iter__(self) -> Iterator[int]:
        # A later iterator, such as PreciseBNHook's, starts at 0 whether or not the run resumed.
        start, self._start = self._start, 0
        yield from self._iter_from(start)


class _Source(NamedTuple):
    """The samples that one weight applies to."""

    indices: range
    centroids: list[np.ndarray]
    """For each class that occurs, the rows ``(index, x, y)``."""


def _split_by_weights(dataset: Any, weights: Mapping[str, float]) -> tuple[list[range], np.ndarray]:
    """Return the indices of each domain, and the cumulative fractions of their weights from 0."""
    domains = getattr(dataset, "datasets", None)
    if not isinstance(domains, dict) or not isinstance(weights, Mapping):
        raise InputError(
            f"weights={weights!r} needs a MultiDomainDataset, and the form {{domain: weight}}."
        )
    for name in domains:
        if not (isinstance(weight := weights.get(name), (int, float)) and 0 < weight < math.inf):
            raise InputError(f"weights[{name!r}] must be a positive number, got {weight!r}.")
    offsets = itertools.accumulate(map(len, domains.values()), initial=0)
    totals = np.cumsum([0, *(weights[name] for name in domains)])
    return [range(*bounds) for bounds in itertools.pairwise(offsets)], totals / totals[-1]


@DATA_SAMPLERS.register_module()
class SourceSampler(ResumableSampler):
    """An infinite sequence of shuffled epochs. Sample ``n`` depends only on the seed and ``n``.

    Args:
        dataset: The data set to sample.
        class_uniform_ratio: The fraction of each epoch that is divided evenly among the classes.
            The crop of each such sample contains the centroid of one class in one label tile.
        tile_size: The tile side length. As in RobustNet, only complete tiles are used, from the
            top left. ``None`` takes each label as one tile.
        weights: ``{domain: weight}`` for a ``MultiDomainDataset``. Each domain supplies a fraction
            of the samples in proportion to its weight. By default in proportion to its size.
        seed: The run's seed.

    Attributes:
        total_batch: The batch size summed over all ranks. The rank count need not divide it.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        class_uniform_ratio: float = 0.0,
        tile_size: int | None = None,
        weights: Mapping[str, float] | None = None,
        seed: int | None = None,
    ) -> None:
        if not 0 <= class_uniform_ratio <= 1:
            raise InputError(f"class_uniform_ratio must be in [0, 1], got {class_uniform_ratio}.")
        super().__init__(seed)
        self.total_batch: int | None = None
        self._sample_count = len(dataset)
        # Deriving a seed takes microseconds, which is significant for small images in memory.
        self._needs_seeds = not getattr(dataset, "is_deterministic", False)
        self._class_uniform_ratio = class_uniform_ratio
        self._class_count = len(dataset.metainfo["classes"]) if class_uniform_ratio else 1
        ranges, self._cumulative_fractions = [range(len(dataset))], np.array([0.0, 1.0])
        if weights is not None:
            ranges, self._cumulative_fractions = _split_by_weights(dataset, weights)
        table = np.empty((0, 4), np.int64)
        if class_uniform_ratio:
            cause = f"{len(dataset)} samples are too few for {self._class_count} classes"
            if self._count_samples_per_class(len(dataset)):
                table = collect_class_centroids(dataset, tile_size)
                cause = f"no label contains a complete tile of tile_size={tile_size}"
            if not len(table):
                print_log(
                    f"Class-uniform sampling is disabled: {cause}.", "current", logging.WARNING
                )
        self._sources = []
        for indices in ranges:
            rows = table[(indices.start <= table[:, 1]) & (table[:, 1] < indices.stop)]
            centroids = [rows[rows[:, 0] == i, 1:] for i in np.unique(rows[:, 0])]
            self._sources.append(_Source(indices, centroids))

    def _count_samples_per_class(self, sample_count: int) -> int:
        return int(self._class_uniform_ratio * sample_count / self._class_count)

    def _sample_epoch(self, epoch: int) -> np.ndarray:
        """Return the rows ``(index, x, y)`` of an epoch; ``x`` is -1 if there is no center."""
        rng = np.random.default_rng(derive_seed(self.seed, EPOCH_STREAM, epoch))
        # A random offset makes the rounded counts unbiased, also for less than one sample.
        offset = rng.random() if len(self._sources) > 1 else 0
        counts = np.diff((self._cumulative_fractions * self._sample_count + offset).astype(int))
        rows = [self._sample_source(*pair, rng) for pair in zip(self._sources, counts)]
        return rng.permutation(np.concatenate(rows))

    def _sample_source(self, source: _Source, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return ``count`` rows. Uniform samples replace those of a class that no label has."""
        samples_per_class = self._count_samples_per_class(count)
        class_rows = [
            rows[np.resize(rng.permutation(len(rows)), samples_per_class)]
            for rows in source.centroids
        ]
        uniform_rows = np.full((count - samples_per_class * len(class_rows), 3), -1)
        indices = source.indices.start + rng.permutation(len(source.indices))
        uniform_rows[:, 0] = np.resize(indices, len(uniform_rows))
        return np.concatenate([uniform_rows, *class_rows])

    def _iter_positions(self, start: int) -> Iterator[int]:
        """Yield this rank's positions in the sample order that is common to all ranks."""
        total_batch_size = self.total_batch or self.world_size
        offsets = range(self.rank % total_batch_size, total_batch_size, self.world_size)
        first_batch, remainder = divmod(start, len(offsets))
        positions = (
            batch_index * total_batch_size + offset
            for batch_index in itertools.count(first_batch)
            for offset in offsets
        )
        return itertools.islice(positions, remainder, None)

    @override
    def _iter_from(self, start: int) -> Iterator[int]:
        current_epoch, rows = -1, np.empty((0, 3), np.int64)
        for position in self._iter_positions(start):
            epoch, offset = divmod(position, self._sample_count)
            if epoch != current_epoch:
                current_epoch, rows = epoch, self._sample_epoch(epoch)
            index, x, y = rows[offset].tolist()
            if self._needs_seeds:
                center = (x, y) if x >= 0 else None
                index = SeededIndex(index, derive_seed(self.seed, SAMPLE_STREAM, position), center)
            yield index

    def __len__(self) -> int:
        """Return the sample count per epoch and rank, which MMEngine uses to convert schedules."""
        return math.ceil(self._sample_count / self.world_size)
