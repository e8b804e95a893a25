"""Adapters that give stock data sets and samplers one seed for each sample."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sized
from typing import Any, override

from mmengine.registry import DATA_SAMPLERS, DATASETS
from torch.utils.data import Dataset

from ..core.seeding import SAMPLE_STREAM, derive_seed
from ..errors import InputError
from .multi_domain import convert_concat_dataset, is_native_dataset
from .sampler import ResumableSampler, SeededIndex, fetch_sample


class SeededDataset(Dataset[Any]):
    """A proxy for a stock data set that seeds the random generators before each sample.

    Args:
        dataset: The config of the data set, whose attributes the proxy reads and writes.
    """

    dataset: Any

    def __init__(self, dataset: Mapping[str, Any]) -> None:
        vars(self)["dataset"] = DATASETS.build(dataset)

    def __getattr__(self, name: str) -> Any:
        """Read an attribute of the wrapped data set."""
        if name == "dataset" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.dataset, name)

    @override
    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.dataset, name, value)

    def __len__(self) -> int:
        """Return the number of samples."""
        return len(self.dataset)

    @override
    def __getitem__(self, index: int) -> Any:
        return fetch_sample(self.dataset, index)


class SeededSampler(ResumableSampler):
    """The order of a stock sampler over infinitely many epochs, with a seed for each sample.

    Args:
        dataset: The data set to sample.
        sampler: The config of the stock sampler.
        seed: The run's seed.
    """

    def __init__(self, dataset: Sized, sampler: Mapping[str, Any], seed: int | None = None) -> None:
        super().__init__(seed)
        self.dataset, self.sampler_config = dataset, sampler
        base_sampler = self._build_stock_sampler()
        # The length of an infinite sampler is that of the data set, not that of one rank's shard.
        shard_count = self.world_size if hasattr(base_sampler, "skip") else 1
        self.epoch_length = math.ceil(len(base_sampler) / shard_count)

    def _build_stock_sampler(self) -> Any:
        defaults = dict(dataset=self.dataset, seed=self.seed)
        return DATA_SAMPLERS.build(self.sampler_config, default_args=defaults)

    def _iter_indices(self, start: int) -> Iterator[int]:
        # Rebuilt, since resuming may have replaced the seed.
        base_sampler = self._build_stock_sampler()
        if hasattr(base_sampler, "skip"):
            base_sampler.skip(start)
            yield from base_sampler
            return
        first_epoch, offset = divmod(start, self.epoch_length)
        for epoch in itertools.count(first_epoch):
            if hasattr(base_sampler, "set_epoch"):
                base_sampler.set_epoch(epoch)
            yield from itertools.islice(base_sampler, offset if epoch == first_epoch else 0, None)

    @override
    def _iter_from(self, start: int) -> Iterator[int]:
        for position, index in enumerate(self._iter_indices(start), start):
            yield SeededIndex(index, derive_seed(self.seed, SAMPLE_STREAM, self.rank, position))

    def __len__(self) -> int:
        """Return the sample count of one epoch on one rank."""
        return self.epoch_length


def add_sample_seeds(dataloader: Mapping[str, Any]) -> dict[str, Any]:
    """Return a training loader's config in which each sample depends only on its position.

    Its sampler is a :class:`ResumableSampler`.

    Raises:
        InputError: The config has a ``batch_sampler``, or lacks a ``sampler`` config.
    """
    dataset, sampler = dataloader["dataset"], dataloader.get("sampler")
    if dataloader.get("batch_sampler") or not isinstance(sampler, Mapping):
        raise InputError(
            "Exact resuming needs train_dataloader.sampler, such as dict(type='SourceSampler'), "
            f"and no train_dataloader.batch_sampler, got sampler={sampler!r} and "
            f"batch_sampler={dataloader.get('batch_sampler')!r}."
        )
    if isinstance(dataset, Mapping):
        dataset = convert_concat_dataset(dataset)
        if not is_native_dataset(dataset):
            dataset = dict(type=SeededDataset, dataset=dataset)
    sampler_class = sampler["type"]
    if isinstance(sampler_class, str):
        with DATA_SAMPLERS.switch_scope_and_registry(sampler.get("_scope_")) as registry:
            sampler_class = registry.get(sampler_class)
    if not (isinstance(sampler_class, type) and issubclass(sampler_class, ResumableSampler)):
        sampler = dict(type=SeededSampler, sampler=sampler)
    return dict(dataloader, dataset=dataset, sampler=sampler)
