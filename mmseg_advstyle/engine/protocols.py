"""Selecting the source, the targets and the validation data among the domains of a config."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..core.checkpoint import SAFE_SCHEME, read_checkpoint
from ..core.config import use_default_scope
from ..core.run_record import RunRecord
from ..data.multi_domain import get_dataset_class
from ..errors import InputError

BEST_ON_SOURCE = "the best on the source's validation split"
_VALIDATION_COUNT = 30


def get_dataset_config(cfg: Config, split: str) -> dict[str, Any]:
    """Return the dataset config of ``train``, ``val`` or ``test``; empty if there is none."""
    return (cfg.get(f"{split}_dataloader") or {}).get("dataset") or {}


def get_evaluation_pipeline(cfg: Config) -> list[dict[str, Any]]:
    """Return the configs of the transforms that prepare an image for evaluation."""
    pipeline = get_dataset_config(cfg, "test").get("pipeline") or cfg.get("test_pipeline")
    if not pipeline:
        raise InputError(f"{cfg.filename} has no test pipeline. Give it a `test_pipeline`.")
    return list(pipeline)


def iter_domain_configs(cfg: Config) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the role (``source`` or ``target``) and the dataset config of each distinct domain."""
    visited = []
    for role, split in (("source", "train"), ("target", "val"), ("target", "test")):
        dataset = get_dataset_config(cfg, split)
        domains = [dataset] if dataset else []
        if "domains" in dataset:
            names = dataset.get("select") or list(dataset["domains"])
            names = [names] if isinstance(names, str) else names
            domains = [dict(dataset, select=[name]) for name in names]
        for domain in domains:
            if domain not in visited:
                visited.append(domain)
                yield role, domain


def list_source_names(cfg: Config) -> list[str]:
    """Return the names of the domains that ``cfg`` can train on."""
    if names := list(get_dataset_config(cfg, "train").get("domains", ())):
        return names
    raise InputError(
        f"{cfg.filename} has only one source. To choose among several, train on a "
        "MultiDomainDataset, as the PACS configs do."
    )


def _list_remaining_domains(cfg: Config, sources: Sequence[str]) -> list[str] | None:
    """Return the test domains other than ``sources``, or ``None`` if no source is a test domain."""
    train, test = (get_dataset_config(cfg, split).get("domains", {}) for split in ("train", "test"))
    if not test.keys() & train.keys() & set(sources):
        return None
    return [name for name in test if name not in sources]


def select_targets(cfg: Config, targets: Sequence[str] | None) -> None:
    """Restrict validation and testing to ``targets``, unless it is ``None``."""
    for split in ("val", "test"):
        if targets is not None and (dataset := get_dataset_config(cfg, split)):
            if "domains" not in dataset:
                raise InputError(f"--targets needs a MultiDomainDataset in {split}_dataloader.")
            dataset["select"] = list(targets)


def select_source(cfg: Config, source: str, targets: Sequence[str] | None) -> None:
    """Train on ``source`` only, and evaluate ``targets`` or all domains, except ``source``."""
    if source not in (names := list_source_names(cfg)):
        raise InputError(f"There is no source {source!r}. Use {', '.join(names)}.")
    cfg.train_dataloader.dataset.select = [source]
    if targets is None:
        targets = _list_remaining_domains(cfg, [source])
    else:
        targets = [target for target in targets if target != source]
    if targets == []:
        raise InputError(f"With {source} as the source, no target is left. Add one to --targets.")
    select_targets(cfg, targets)


def select_targets_from_checkpoint(
    cfg: Config, checkpoint: str | Path, targets: Sequence[str] | None
) -> str:
    """Select the targets of the run that wrote ``checkpoint``, if it used another ``--source``.

    Returns:
        The suffix of that run's default work directory.
    """
    path, train = str(checkpoint).removeprefix(SAFE_SCHEME), get_dataset_config(cfg, "train")
    if "://" in path or _list_remaining_domains(cfg, list(train.get("domains", ()))) is None:
        return ""
    checkpoint_content = read_checkpoint(path)
    if record := RunRecord.from_checkpoint(checkpoint_content):
        sources = list(record.sources)
    else:  # MMEngine stores the training dataset's metainfo in every checkpoint
        sources = list(
            (checkpoint_content.get("meta", {}).get("dataset_meta") or {}).get("domains", ())
        )
    if sources == (train.get("select") or list(train["domains"])):
        return ""
    if targets is None:
        select_targets(cfg, _list_remaining_domains(cfg, sources) or None)
    return "".join(f"_{name}" for name in sources if name in train["domains"])


def is_validated_on_source(cfg: Config) -> bool:
    """Return whether :func:`validate_on_source` was applied to ``cfg``, as in a saved config."""
    hook = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    return hook.get("selection") == BEST_ON_SOURCE


def validate_on_source(cfg: Config) -> None:
    """Train on each source's training split, and keep the best checkpoint on its validation one."""
    train, validation_domains = cfg.train_dataloader.dataset, {}
    for role, domain in list(iter_domain_configs(cfg)):
        if role != "source":
            continue
        name = domain["select"][0] if "domains" in domain else "source"
        source = train.domains.get(name, {"type": None}) if "domains" in train else train
        settings = {**train.get("shared", {}), **source}
        with use_default_scope(cfg):
            splits = getattr(get_dataset_class(settings), "SOURCE_SPLITS", None)
        if splits is None or settings.get("split_file") or not cfg.get("val_dataloader"):
            raise InputError(
                "--select source needs a val_dataloader, and a source with a validation split: "
                "Digits, PACS, or a ClassFolder without a `split_file`."
            )
        source.update(splits[0])
        settings.pop("pipeline", None)
        validation_domains[name] = {**settings, **splits[1]}
    pipeline = cfg.val_dataloader.dataset.get("pipeline", ())
    dataset = dict(type="MultiDomainDataset", domains=validation_domains, pipeline=pipeline)
    cfg.val_dataloader = dict(cfg.val_dataloader, dataset=dataset)
    cfg.train_cfg.setdefault("validations", _VALIDATION_COUNT)
    cfg.default_hooks.checkpoint.update(
        save_best="mean/accuracy", rule="greater", selection=BEST_ON_SOURCE
    )
