"""Feeding labeled samples to a loaded model, outside a runner."""

import copy
from collections.abc import Iterator

from mmengine.config import Config
from mmengine.dataset import BaseDataset, pseudo_collate
from mmengine.registry import DATASETS
from mmengine.structures import BaseDataElement
from torch import Tensor

from ..core.config import iter_nested_dicts, use_default_scope
from ..core.progress import show_progress
from ..core.seeding import seed_host
from ..data.domains import select_evenly_spaced_indices
from ..errors import InputError
from .protocols import get_dataset_config, get_evaluation_pipeline
from .wrapper import DGWrapper


def build_source_dataset(cfg: Config, *, training: bool) -> BaseDataset:
    """Build the training dataset, with the ``training`` pipeline or else that of evaluation."""
    config = get_dataset_config(cfg, "train")
    if not config:
        raise InputError(f"{cfg.filename} has no train_dataloader, so there are no source images.")
    if not training:
        while "dataset" in config:  # a wrapper such as RepeatDataset
            config = config["dataset"]
        config = dict(copy.deepcopy(config))
        pipeline = get_evaluation_pipeline(cfg)
        for nested_config in list(iter_nested_dicts(config)):
            if "pipeline" in nested_config or (
                nested_config is config and "datasets" not in nested_config
            ):
                nested_config["pipeline"] = pipeline
    with use_default_scope(cfg):
        return DATASETS.build(config)


def iter_sample_batches(
    model: DGWrapper, dataset: BaseDataset, count: int, title: str, *, training: bool = False
) -> Iterator[tuple[Tensor, list[BaseDataElement]]]:
    """Yield up to ``count`` evenly spaced samples, preprocessed, as batches of one image."""
    for index in show_progress(select_evenly_spaced_indices(dataset, count), title):
        seed_host(index)
        batch = model.data_preprocessor(pseudo_collate([dataset[index]]), training)
        yield batch["inputs"][:1], batch["data_samples"][:1]  # without an appended flipped copy
