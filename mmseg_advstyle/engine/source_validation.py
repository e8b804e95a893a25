"""The labeled source data on which monitors are calibrated and adapted models are validated."""

import copy
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log
from mmengine.registry import DATASETS

from ..core.config import use_default_scope
from ..data.multi_domain import DatasetConfig, MultiDomainDataset, get_dataset_class
from ..errors import InputError
from .protocols import get_dataset_config, get_evaluation_pipeline

NOT_HELD_OUT_WARNING = (
    "The config names no held-out source data, so its training images are used. Scores on them "
    "are optimistic, and thresholds flag more than the stated rate. Set `source_validation`."
)

_SUBSET_KEYS = ("split_file", "exclude", "indices")


def get_source_validation_config(cfg: Config) -> dict[str, Any]:
    """Return a ``MultiDomainDataset`` config of source images under the evaluation pipeline.

    The first of these applies: the top-level key ``source_validation``, which is the name of a
    domain of ``val_dataloader`` or a dataset config; the ``val`` split of each public source that
    is trained on its ``train`` split; the training images.

    Raises:
        InputError: ``source_validation`` is invalid, or ``cfg`` has no source.
    """
    setting, validation = cfg.get("source_validation"), get_dataset_config(cfg, "val")
    known_domains = validation.get("domains", {})
    if isinstance(setting, str) and setting in known_domains:
        return copy.deepcopy(dict(validation, select=[setting]))
    if isinstance(setting, Mapping) and "type" in setting:
        domains = dict(_iter_sources(setting))
    elif setting is not None:
        raise InputError(
            "source_validation must be a dataset config or a domain of val_dataloader "
            f"({', '.join(known_domains) or 'it has none'}), got {setting!r}."
        )
    else:
        domains = _list_validation_splits(cfg) or dict(_iter_training_sources(cfg))
    if not domains:
        raise InputError(f"{cfg.filename} has no source data. Set `source_validation`.")
    pipeline = get_evaluation_pipeline(cfg)
    return copy.deepcopy(
        dict(type="MultiDomainDataset", domains=domains, pipeline=pipeline, test_mode=True)
    )


def is_source_validation_held_out(cfg: Config) -> bool:
    """Return whether the source validation data differs from the training data."""
    return cfg.get("source_validation") is not None or bool(_list_validation_splits(cfg))


def build_source_validation_dataset(cfg: Config) -> MultiDomainDataset:
    """Build :func:`get_source_validation_config`, and warn if it reads the training images."""
    config = get_source_validation_config(cfg)
    if not is_source_validation_held_out(cfg):
        print_log(NOT_HELD_OUT_WARNING, "current", logging.WARNING)
    with use_default_scope(cfg):
        return DATASETS.build(config)


def _iter_sources(
    config: DatasetConfig, name: str = "source"
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and config of each innermost data set, without its pipeline."""
    if isinstance(config.get("dataset"), Mapping):
        yield from _iter_sources(config["dataset"], name)
    elif "datasets" in config:
        for index, child in enumerate(config["datasets"], 1):
            yield from _iter_sources(child, f"{name}_{index}")
    elif "domains" in config:
        selected = config.get("select") or config["domains"]
        for domain in [selected] if isinstance(selected, str) else selected:
            child = {**(config.get("shared") or {}), **config["domains"][domain]}
            yield from _iter_sources(child, domain)
    elif config:
        yield name, {key: value for key, value in config.items() if key != "pipeline"}


def _iter_training_sources(cfg: Config) -> Iterator[tuple[str, dict[str, Any]]]:
    return _iter_sources(get_dataset_config(cfg, "train"))


def _list_validation_splits(cfg: Config) -> dict[str, dict[str, Any]]:
    with use_default_scope(cfg):
        return {
            name: {k: v for k, v in source.items() if k not in _SUBSET_KEYS} | {"split": "val"}
            for name, source in _iter_training_sources(cfg)
            if source.get("split") == "train"
            and "val" in getattr(get_dataset_class(source), "SIZES", ())
        }
