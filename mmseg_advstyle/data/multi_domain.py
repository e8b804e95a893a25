"""Several domains as one data set: the targets of an evaluation, or the sources of a training."""

import bisect
import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, override

from mmengine.registry import DATASETS
from torch.utils.data import Dataset

from ..errors import InputError
from .base import NamedDataset
from .class_names import are_same_classes, select_scored_classes
from .pipeline import PipelineStep, set_sample_metainfo
from .sampler import SeededIndex, fetch_sample

DatasetConfig = Mapping[str, Any]


def get_dataset_class(config: DatasetConfig) -> type | None:
    """Return the class that ``config`` names in the current scope, if there is one."""
    with DATASETS.switch_scope_and_registry(config.get("_scope_")) as registry:
        dataset_class = (
            registry.get(config["type"]) if isinstance(config["type"], str) else config["type"]
        )
    return dataset_class if isinstance(dataset_class, type) else None


def is_native_dataset(config: DatasetConfig) -> bool:
    """Return whether ``config`` names one of this package's data sets, which apply sample seeds."""
    return issubclass(get_dataset_class(config) or object, (NamedDataset, MultiDomainDataset))


def _unwrap_config(config: DatasetConfig) -> DatasetConfig:
    inner_config = config.get("dataset")
    return _unwrap_config(inner_config) if isinstance(inner_config, Mapping) else config


def convert_concat_dataset(config: DatasetConfig) -> DatasetConfig:
    """Replace each ``ConcatDataset`` of this package's data sets by a ``MultiDomainDataset``.

    ``ConcatDataset`` requires equal metainfo, but the name and sample count differ by domain.
    """
    if isinstance(config.get("dataset"), Mapping):
        return dict(config, dataset=convert_concat_dataset(config["dataset"]))
    if config.get("type") != "ConcatDataset" or "domains" in (config.get("ignore_keys") or ()):
        return config
    children = [convert_concat_dataset(child) for child in config["datasets"]]
    leaves = [_unwrap_config(child) for child in children]
    if not any(map(is_native_dataset, leaves)):
        return config
    names = [leaf.get("name") or f"{leaf['type']}_{i}" for i, leaf in enumerate(leaves, 1)]
    if len(set(names)) < len(names):
        raise InputError(f"ConcatDataset: each data set's `name` must be unique, got {names}.")
    return dict(type="MultiDomainDataset", domains=dict(zip(names, children)))


def _complete_config(
    config: DatasetConfig, name: str, defaults: Mapping[str, Any], inherited: Mapping[str, Any]
) -> DatasetConfig:
    """Add ``defaults`` inside any wrappers, and the name and ``inherited`` where supported."""
    if isinstance(config.get("dataset"), Mapping):
        return dict(config, dataset=_complete_config(config["dataset"], name, defaults, inherited))
    if "datasets" in config:
        return dict(config)
    config = {**defaults, **config}
    dataset_class = get_dataset_class(config)
    if dataset_class is None or not issubclass(dataset_class, NamedDataset):
        return config
    supported_settings = {key: inherited[key] for key in dataset_class.INHERITED_SETTINGS}
    return {**supported_settings, **config, "name": name}


@DATASETS.register_module()
class MultiDomainDataset(Dataset[Any]):
    """Concatenates named data sets with equal classes, and adds ``domain`` to each sample.

    Args:
        domains: ``{name: data set config}``. Stock data sets work too.
        select: The names to use, in order. By default all.
        pipeline: The default pipeline of the domains.
        score_classes: The default subset of classes over which a mean score is computed.
        test_mode: Whether the samples are only evaluated, so that label maps can stay 8-bit.
        shared: Further default settings of the domains, such as one ``data_root``.

    Raises:
        InputError: A name is unknown or reserved, or the domains differ in their classes.
    """

    def __init__(
        self,
        domains: Mapping[str, DatasetConfig],
        *,
        select: Sequence[str] | str | None = None,
        pipeline: Sequence[PipelineStep] = (),
        score_classes: Sequence[str] | None = None,
        test_mode: bool = False,
        shared: Mapping[str, Any] | None = None,
    ) -> None:
        names = [select] if isinstance(select, str) else list(domains if select is None else select)
        if not names or not set(names) <= set(domains):
            raise InputError(f"Cannot select {names}: this config has {', '.join(domains)}.")
        if "mean" in names:
            raise InputError("The domain name 'mean' is reserved for the average score. Rename it.")
        self._names = list(dict.fromkeys(names))
        self.datasets: dict[str, Any] = {}
        defaults = {"pipeline": pipeline, **(shared or {})}
        inherited = dict(score_classes=score_classes, test_mode=test_mode)
        summaries: dict[str, Any] = {}
        for name in self._names:
            config = _complete_config(domains[name], name, defaults, inherited)
            with self._prefix_errors(name):
                dataset = self.datasets[name] = DATASETS.build(config)
            classes, first_metainfo = dataset.metainfo["classes"], self.datasets[names[0]].metainfo
            scored_classes = select_scored_classes(classes, score_classes, {})
            default_summary = dict(found=len(dataset), score_classes=scored_classes)
            summaries |= dataset.metainfo.get("domains", {name: default_summary})
            if not are_same_classes(first_metainfo["classes"], classes):
                raise InputError(
                    f"{name} has the classes {list(classes)}, but {names[0]} has "
                    f"{list(first_metainfo['classes'])}. Give both one list as `classes`. Class "
                    "directories are then matched by name, and label images by a `label_map`."
                )
        self._metainfo = dict(
            classes=first_metainfo["classes"],
            palette=first_metainfo.get("palette"),
            domains=summaries,
        )
        self._offsets = [0, *accumulate(map(len, self.datasets.values()))]
        self.is_deterministic = all(
            getattr(dataset, "is_deterministic", False) for dataset in self.datasets.values()
        )

    @contextmanager
    def _prefix_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            hint = "\nTo continue without it, see --targets and --no-validate."
            raise InputError(f"{name}: {error}{hint if len(self._names) > 1 else ''}") from error

    @property
    def metainfo(self) -> dict[str, Any]:
        """The ``classes``, the ``palette``, and each domain's summary under ``domains``."""
        return copy.deepcopy(self._metainfo)

    def __len__(self) -> int:
        """Return the number of samples in all domains."""
        return self._offsets[-1]

    def full_init(self) -> None:
        """Finish loading each domain. MMEngine calls this before it starts loader workers."""
        for name, dataset in self.datasets.items():
            if hasattr(dataset, "full_init"):
                with self._prefix_errors(name):
                    dataset.full_init()

    def get_cat_ids(self, index: int) -> list[int]:
        """Return the classes of a sample, for MMEngine's ``ClassBalancedDataset``."""
        name, local_index = self._locate_sample(index)
        return self.datasets[name].get_cat_ids(local_index)

    def _locate_sample(self, index: int) -> tuple[str, int]:
        index = range(len(self))[index]
        domain_index = bisect.bisect_right(self._offsets, index) - 1
        return self._names[domain_index], index - self._offsets[domain_index]

    @override
    def __getitem__(self, index: int) -> Any:
        name, local_index = self._locate_sample(index)
        if isinstance(index, SeededIndex):
            local_index = SeededIndex(local_index, index.seed, index.center)
        return set_sample_metainfo(fetch_sample(self.datasets[name], local_index), domain=name)

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Any]:
        """Return a batch of samples, through the batch interface of a single native domain."""
        first_dataset, *other_datasets = self.datasets.values()
        if (
            not other_datasets
            and isinstance(first_dataset, NamedDataset)
            and hasattr(first_dataset, "__getitems__")
        ):
            return first_dataset.__getitems__(indices)
        return [self[index] for index in indices]
