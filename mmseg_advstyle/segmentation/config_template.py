"""The segmentation config that ``advstyle init`` writes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.logging import print_log

from ..core.checkpoint import read_checkpoint
from ..core.config import load_config
from ..core.config_text import format_config as format_sections
from ..core.config_text import format_literal
from ..core.outputs import write_new_file
from ..data.image_files import read_header
from ..data.images import ImageReader
from ..engine.config_template import (
    ConfigInputs,
    Expression,
    check_utf8,
    format_dataset,
    get_absolute_path,
    inspect_source_bands,
    log_formats,
    name_domains,
)
from ..engine.stored_config import CONFIG_KEY, read_stored_config
from ..errors import InputError
from .class_inference import DatasetSettings, LabelOptions, infer_classes
from .data_check import SegmentationDataChecker
from .datasets.folder import SegFolder
from .datasets.layout_detection import detect_layout
from .recipes import Recipe, Settings, get_network_path, select_recipe
from .source_splits import SourceSplit, split_source

_BATCH_SIZE = 8
_EPOCH_COUNT = 50
_DEFAULT_VAL_RATIO = 0.2
_SLIDING_WINDOW = dict(mode="slide", crop_size=(512, 512), stride=(341, 341))
_HEADER = """\
# The recipe of {origin} on custom data.
# Run `advstyle check` on this file, then `advstyle train`.
_base_ = [
    __import__("mmseg_advstyle").config_path(name)
    for name in {base_paths}
]
"""


@dataclass(frozen=True)
class _Network:
    """A shipped network, or that of a checkpoint.

    Attributes:
        model: Its complete config.
        base_paths: The shipped config that defines ``model``, if one does.
    """

    model: Settings
    base_paths: Sequence[str] = ()
    checkpoint: str | None = None
    classes: Sequence[str] = ()
    image_reader: ImageReader | None = None


@dataclass(frozen=True)
class _Data:
    """What the directories contain.

    Attributes:
        settings: The arguments of ``SegFolder`` that each directory needs, by its path.
        splits: Of each source, by its domain name.
        image_paths: Of each directory, by its path.
    """

    classes: list[str]
    settings: dict[str, DatasetSettings]
    splits: dict[str, SourceSplit]
    image_paths: dict[str, list[str]]


def format_config(
    inputs: ConfigInputs,
    *,
    label_map: str | Path | None = None,
    label_tag: str = "",
    background: str | None = None,
    category_map: Mapping[str, str] | None = None,
    val_ratio: float | None = None,
    extra_sources: Sequence[str | Path] = (),
    weights: Sequence[float] | None = None,
    backbone: str | None = None,
    recipe: str = "best",
    checkpoint: str | Path | None = None,
) -> str:
    """Check labeled directories, write their validation lists, and return a config for them.

    The arguments are the flags of ``advstyle init``. The crop size follows the image size, and the
    iteration count follows the image count.
    """
    sources = name_domains([inputs.source_root, *extra_sources])
    weights = weights or [1] * len(sources)
    if len(weights) != len(sources) or not all(0 < weight < math.inf for weight in weights):
        raise InputError(
            f"weights must have one positive number for each of the sources {', '.join(sources)}, "
            f"got {list(weights)}."
        )
    if val_ratio is None:
        val_ratio = 0 if inputs.target_roots else _DEFAULT_VAL_RATIO
    if not 0 <= val_ratio <= 0.5:
        raise InputError(f"val_ratio must be in [0, 0.5], got {val_ratio}.")
    network = _load_network(backbone, checkpoint)
    settings = select_recipe(recipe, network.model["backbone"])
    label_map = get_absolute_path(label_map) if label_map else None
    options = LabelOptions(
        inputs.classes, label_map, background, category_map or {}, network.classes
    )
    data = _inspect_data(inputs, sources, options, label_tag, val_ratio)
    check_utf8([*data.classes, label_tag])

    model = _configure_model(network, settings)
    if network.image_reader is None:
        source_paths = [path for root in sources.values() for path in data.image_paths[root]]
        all_paths = [path for paths in data.image_paths.values() for path in paths]
        if bands := inspect_source_bands(source_paths, all_paths, inputs.image_reader):
            inputs, model = (
                replace(inputs, image_reader=bands.reader),
                bands.model_overrides | model,
            )
    elif inputs.image_reader == ImageReader():
        inputs = replace(inputs, image_reader=network.image_reader)
    defaults = dict(classes=data.classes) | (dict(label_tag=label_tag) if label_tag else {})
    for arguments in data.settings.values():
        pipeline = inputs.build_loading_pipeline()
        dataset = SegFolder(**defaults, **arguments, pipeline=pipeline)  # type: ignore[arg-type]
        log_formats(dataset)
        SegmentationDataChecker().check_samples(dataset)

    sections = dict(
        classes=data.classes,
        dataset_defaults=dict(type="SegFolder") | defaults | dict(classes=Expression("classes")),
        model=model,
        **_configure_schedule(network, settings, data),
        train_pipeline=_build_pipeline(network, settings, inputs, data),
        train_dataloader=_configure_loader(sources, weights, data),
    )
    domains, source_validation = _configure_evaluation(inputs, sources, data)
    for split in data.splits.values():
        for path, content in split.list_files.items():
            if not path.exists():
                write_new_file(path, content)
    print_log(f"The recipe is that of {settings.origin}.", "current")
    base_paths = [
        *network.base_paths,
        "_base_/datasets/evaluation.py",
        f"_base_/schedules/{settings.schedule}.py",
        "_base_/default_runtime.py",
    ]
    return (
        _HEADER.format(origin=settings.origin, base_paths=format_literal(base_paths, 1))
        + format_sections(sections | source_validation)
        + inputs.format_footer(["test_pipeline", "tta_pipeline"], domains)
    )


def _load_network(backbone: str | None, checkpoint: str | Path | None) -> _Network:
    if checkpoint is None:
        path = get_network_path(backbone or "r50")
        return _Network(load_config(path).model, [path])
    if backbone:
        raise InputError("A checkpoint determines its network. Remove --backbone.")
    path = get_absolute_path(checkpoint)
    metadata = read_checkpoint(path).get("meta", {})
    cfg: Config = read_stored_config(metadata.get(CONFIG_KEY), path)
    model = cfg.to_dict()["model"]
    if model["type"] != "DGSegmentor" or not isinstance(model.get("decode_head"), dict):
        raise InputError(
            f"{path} is not a DGSegmentor with one decode head. To fine-tune it, set `load_from` "
            "in the config that it was trained with."
        )
    classes = (metadata.get("dataset_meta") or {}).get("classes", ())
    return _Network(
        model, (), path, classes, ImageReader.from_pipeline(cfg.get("test_pipeline", ()))
    )


def _inspect_data(
    inputs: ConfigInputs,
    sources: Mapping[str, str],
    options: LabelOptions,
    label_tag: str,
    val_ratio: float,
) -> _Data:
    layouts = {}
    for root in dict.fromkeys([*sources.values(), *inputs.target_roots.values()]):
        layout = layouts[root] = detect_layout(Path(root), label_tag=label_tag)
        pattern = f", named {layout.name_pattern}" if layout.name_pattern else ""
        print_log(f"{Path(root).name} has {layout.format_name} labels{pattern}.", "current")
    classes, settings = infer_classes(list(layouts.values()), options)
    return _Data(
        classes,
        {root: dict(data_root=root, **arguments) for root, arguments in zip(layouts, settings)},
        {
            name: split_source(layouts[root], name, val_ratio, inputs.output_file)
            for name, root in sources.items()
        },
        {
            root: [path for key in layout.list_keys() if (path := layout.images[key])]
            for root, layout in layouts.items()
        },
    )


def _configure_model(network: _Network, recipe: Recipe) -> Settings:
    if network.checkpoint:
        model = dict(network.model)
    else:
        model = dict(decode_head=recipe.head)
        if network.model["backbone"]["type"] == "DINOv2":
            model["test_cfg"] = _SLIDING_WINDOW
    for head in ("decode_head", "auxiliary_head"):
        if network.model.get(head):
            model[head] = dict(model.get(head, {}), num_classes=Expression("len(classes)"))
    return recipe.method | model


def _configure_schedule(network: _Network, recipe: Recipe, data: _Data) -> Settings:
    sample_count = sum(split.training_count for split in data.splits.values())
    iteration_count = int(round(_EPOCH_COUNT * sample_count / _BATCH_SIZE, -2))
    iteration_count = min(max(iteration_count, 200 if network.checkpoint else 2000), 40000)
    sections = dict(
        optim_wrapper=recipe.optim_wrapper,
        train_cfg=dict(max_iters=iteration_count, val_interval=iteration_count // 4),
        auto_scale_lr=dict(base_batch_size=_BATCH_SIZE),
        load_from=network.checkpoint,
        default_hooks=network.checkpoint and dict(weights=dict(replace_head=True)),
    )
    return {key: value for key, value in sections.items() if value}


def _build_pipeline(
    network: _Network, recipe: Recipe, inputs: ConfigInputs, data: _Data
) -> list[Any]:
    header = read_header(data.image_paths[inputs.source_root][0])
    max_size = 512 if network.model["backbone"]["type"] == "DINOv2" else 768
    size = min(max(min(header.width, header.height) * 3 // 4 // 32 * 32, 64), max_size)
    return [
        dict(type="LoadImageFromFile", **inputs.list_image_arguments()),
        dict(type="LoadAnnotations"),
        dict(type="RandomScaleCrop", crop_size=size, scale_range=recipe.scale_range, flip_prob=0.5),
        *recipe.photometric_steps,
        dict(type="PackSegInputs"),
    ]


def _configure_loader(
    sources: Mapping[str, str], weights: Sequence[float], data: _Data
) -> Settings:
    domains = {
        name: data.settings[root] | data.splits[name].training for name, root in sources.items()
    }
    sampler: Settings = dict(type="SourceSampler", class_uniform_ratio=0.5)
    pipeline = Expression("train_pipeline")
    dataset: object = format_dataset(dict(next(iter(domains.values())), pipeline=pipeline), 1)
    if len(domains) > 1:
        sampler["weights"] = dict(zip(domains, weights))
        configs = {name: format_dataset(settings, 3) for name, settings in domains.items()}
        dataset = dict(type="MultiDomainDataset", domains=configs, pipeline=pipeline)
        fractions = (f"{w / sum(weights):.0%} from {name}" for name, w in zip(domains, weights))
        print_log(f"The training samples are {', '.join(fractions)}.", "current")
    return dict(num_workers=2, sampler=sampler, dataset=dataset)


def _configure_evaluation(
    inputs: ConfigInputs, sources: Mapping[str, str], data: _Data
) -> tuple[dict[str, DatasetSettings], Settings]:
    """Return the domains to evaluate, and the section ``source_validation`` if there is one.

    Held-out source data is not evaluated beside targets, since it would enter their mean score.
    """
    held_out = {
        f"{name}_{subset}": data.settings[root] | arguments
        for name, root in sources.items()
        for subset, arguments in data.splits[name].evaluation.items()
    }
    targets = {name: data.settings[root] for name, root in inputs.target_roots.items()}
    if not held_out:
        return targets, {}
    name = next(iter(held_out))
    return targets or held_out, dict(
        source_validation=format_dataset(held_out[name]) if targets else name
    )
