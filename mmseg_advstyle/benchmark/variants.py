"""The configs that are timed: the shipped ones, and the baselines derived from them."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..apis.config import load_config
from ..core.config_paths import get_config_directory

BASELINES = ("reference", "reference, bf16", "stock")
"""The variants that run at PyTorch's and MMSegmentation's defaults."""

GRAPHED = {"train_cfg.cuda_graph": True, "train_cfg.device_transforms": True}
"""The options that replay the step as a CUDA graph, on batches that are tensors."""

STOCK_LOSS = dict(type="CrossEntropyLoss", loss_weight=1.0)

# The directory of the shipped config of each variant, and its overrides.
_TRAINING_VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "reference": ("baseline", {"model.type": "ReferenceAdvStyle"}),
    "reference, bf16": ("baseline", {"model.type": "ReferenceAdvStyle", "model.bf16": True}),
    "advstyle": ("advstyle", {}),
    "advstyle, fp32": ("advstyle", {"model.precision": "fp32"}),
    "advstyle, graphed": ("advstyle", GRAPHED),
    "advstyle, compiled": ("advstyle", {"model.compiled": True}),
    "advstyle, uncompiled": ("advstyle", {"model.compiled": False}),
    "stock": (
        "baseline",
        {
            "model.type": "EncoderDecoder",
            "model.decode_head.loss_decode": STOCK_LOSS,
            "model.auxiliary_head.loss_decode": dict(STOCK_LOSS, loss_weight=0.4),
        },
    ),
    "plain": ("baseline", {}),
    "economy": ("advstyle", {"model.share": 0.5}),
}
_UNTUNED_OPTIONS = {
    "model.decode_head.fuse_upsampling": False,
    "optim_wrapper.constructor": "DefaultOptimWrapperConstructor",
}


def build_stock_dataset(root: Path, pipeline: Any) -> dict[str, Any]:
    """Return the config of a stock MMSegmentation data set whose labels contain train ids."""
    return dict(
        type="CityscapesDataset",
        data_root=str(root),
        data_prefix=dict(img_path="images", seg_map_path="labels"),
        img_suffix=".png",
        seg_map_suffix=".png",
        pipeline=pipeline,
    )


def load_timed_config(name: str, options: dict[str, Any]) -> Config:
    """Load a shipped config without its downloads and outputs. ``max_iters`` is unchanged."""
    cfg = load_config(get_config_directory() / name, options)
    if "init_cfg" in cfg.model.backbone:
        cfg.model.backbone.init_cfg = None  # speed does not depend on the weights
    cfg.default_hooks.checkpoint = None
    del cfg.default_hooks["styles"]  # it would plot during the first timed iteration
    if "isw" in cfg.default_hooks:
        cfg.default_hooks.isw.update(warmup_iters=0, rounds=1, image_count=1)
    cfg.custom_imports.imports = [*cfg.custom_imports.imports, "mmseg_advstyle.benchmark"]
    return cfg


def _load_variant(variant: str, backbone: str, norm: str, options: dict[str, Any]) -> Config:
    method, overrides = _TRAINING_VARIANTS[variant]
    name = f"{method}/deeplabv3plus_{backbone}{'' if norm == 'plain' else f'_{norm}'}_gtav.py"
    cfg = load_timed_config(
        name, {**overrides, **(_UNTUNED_OPTIONS if variant in BASELINES else {}), **options}
    )
    if variant in BASELINES and cfg.model.pop("regularizers", None):
        cfg.model.isw = True
        del cfg.default_hooks["isw"]
    return cfg


def build_small_config(name: str, root: Path) -> Config:
    """Return a config of the small benchmark, on the scenes in ``root``."""
    cfg = load_timed_config(f"small/{name}.py", {"train_dataloader.dataset.data_root": str(root)})
    if "reference_directory" in cfg.model.get("augmenter", {}):
        cfg.model.augmenter.reference_directory = str(root / "images")
    return cfg


def build_training_config(
    variant: str, backbone: str, norm: str, root: Path, *, crop: int, batch: int
) -> Config:
    """Return a variant's config. All read the same files with the same loader workers."""
    options = {
        "train_dataloader.batch_size": batch,
        "train_cfg.micro_batch": batch,
        "train_dataloader.dataset.pipeline.2.crop_size": crop,
    }
    cfg = _load_variant(variant, backbone, norm, options)
    pipeline = cfg.train_dataloader.dataset.pipeline
    cfg.train_dataloader.dataset = dict(type="SegFolder", data_root=str(root), pipeline=pipeline)
    return cfg


def build_test_config(
    variant: str, backbone: str, root: Path, image_count: int, workers: int
) -> Config:
    """Return the test config of this package (``plain``) or of MMSegmentation (``stock``)."""
    cfg = _load_variant(variant, backbone, "plain", {"test_dataloader.num_workers": workers})
    if variant == "stock":
        dataset = build_stock_dataset(root, cfg.test_pipeline)
        cfg.test_dataloader.dataset = dict(dataset, indices=image_count)
        cfg.test_evaluator = dict(type="IoUMetric")
    else:
        target = dict(type="SegFolder", data_root=str(root), indices=image_count)
        cfg.test_dataloader.dataset.domains = dict(generated=target)
        cfg.test_dataloader.dataset.select = None
    return cfg
