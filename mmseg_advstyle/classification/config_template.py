"""The classification config that ``advstyle init --classify`` writes."""

from dataclasses import replace
from pathlib import Path

from mmengine.logging import print_log

from ..core.config_text import format_literal
from ..engine.config_template import (
    EVALUATION_PIPELINES,
    ConfigInputs,
    check_utf8,
    inspect_source_bands,
    log_formats,
    make_domain_name,
)
from .data_check import ClassificationDataChecker
from .datasets import ClassFolder

_PIPELINES = ("pipeline", "train_dataloader.dataset.pipeline")
_TEMPLATE = """\
# Domain generalization on custom data. Run `advstyle check` on this file, then `advstyle train`.
_base_ = [__import__("mmseg_advstyle").config_path("classification/_base_/resnet18.py")]
classes = {classes}
dataset_defaults = dict(type="ClassFolder", classes=classes)

model = dict(
    # Also trains on high-contrast copies. Remove it if the classes differ by brightness.
    augmenter=dict(type="ContrastStretch"),
    head=dict(num_classes=len(classes)),
    # Disable these if the classes differ by color, or from their mirror images.
    data_preprocessor=dict(hue=0.4, grayscale_prob=0.1, flip_prob=0.5, mirror=True),
)
train_cfg = dict(epochs=30)
train_dataloader = dict(
    dataset=dict(domains={{{source_name}: dict(dataset_defaults, data_root={source_root})}})
)
{footer}"""


def format_config(inputs: ConfigInputs) -> str:
    """Check directories with one subdirectory per class, and return a config for them."""
    classes, band_settings = inputs.classes, ""
    source_paths = ClassFolder(inputs.source_root, classes=classes).list_files()["images"]
    if bands := inspect_source_bands(source_paths, None, inputs.image_reader):
        inputs = replace(inputs, image_reader=bands.reader)
        band_settings = bands.format_model_overrides() + "".join(
            f'_base_.{name}[1].update(backend="cv2", interpolation="area")\n'  # Pillow needs uint8
            for name in (*_PIPELINES, *EVALUATION_PIPELINES)
        )
    for root in inputs.data_roots:
        dataset = ClassFolder(root, classes=classes, pipeline=inputs.build_loading_pipeline())
        classes = dataset.metainfo["classes"]
        check_utf8(classes)
        log_formats(dataset)
        ClassificationDataChecker().check_samples(dataset)
    classes = list(classes or ())
    print_log(f"The classes are {', '.join(classes)}.", "current")
    source_name = make_domain_name(Path(inputs.source_root).name)
    targets = {name: dict(data_root=root) for name, root in inputs.target_roots.items()}
    return _TEMPLATE.format(
        classes=format_literal(classes),
        source_name=format_literal("source" if source_name in inputs.target_roots else source_name),
        source_root=format_literal(inputs.source_root),
        footer=band_settings + inputs.format_footer(_PIPELINES, targets),
    )
