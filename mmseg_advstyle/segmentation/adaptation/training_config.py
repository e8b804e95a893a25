"""Turning a config into that of its adaptation, and back."""

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmseg.registry import MODELS

from ...core.config import iter_nested_dicts
from ...data.pipeline import get_step_type
from ...engine.frame_method import FrameMethod
from ...engine.protocols import get_dataset_config
from ...errors import InputError
from .settings import AdaptationSettings

ORIGINAL_KEY = "before_adaptation"
"""The key of a saved config that holds the sections which adaptation has replaced."""

_REPLACED_SECTIONS = ("model", "train_dataloader", "train_cfg", "optim_wrapper", "param_scheduler")
# A teacher needs a frame's true colors. The methods change those of the student's copy.
_COLOR_STEPS = ("RandomColorJitter", "RandomGaussianBlur", "PhotoMetricDistortion", "RandStyle")
_WARMUP_FRACTION = 0.04


def _store_original_config(cfg: Config) -> None:
    if ORIGINAL_KEY not in cfg:
        cfg[ORIGINAL_KEY] = copy.deepcopy({name: cfg.get(name) for name in _REPLACED_SECTIONS})


def restore_original_config(cfg: Config) -> None:
    """Undo :func:`configure_adaptation`, so that an adapted model can be adapted again."""
    for name, section in cfg.pop(ORIGINAL_KEY, {}).items():
        cfg[name] = section


def _iter_pipelines(cfg: Config) -> Iterator[list[Any]]:
    for node in list(iter_nested_dicts(get_dataset_config(cfg, "train"))):
        if node.get("pipeline"):
            node["pipeline"] = list(node["pipeline"])
            yield node["pipeline"]


def _get_training_pipeline(cfg: Config) -> list[Any]:
    for pipeline in _iter_pipelines(cfg):
        return copy.deepcopy(pipeline)
    raise InputError(
        f"{cfg.filename} has no pipeline in train_dataloader, from which adaptation takes the "
        "crop size. Give the config that the model was trained with."
    )


def replace_source(cfg: Config, frames: Mapping[str, Any]) -> None:
    """Train on a ``FrameDataset`` with the arguments ``frames``, instead of on the source."""
    _store_original_config(cfg)
    dataset = dict(frames, type="FrameDataset", pipeline=_get_training_pipeline(cfg))
    cfg.train_dataloader = dict(
        cfg.train_dataloader, sampler=dict(type="SourceSampler"), dataset=dataset
    )


def configure_adaptation(
    cfg: Config, settings: AdaptationSettings, frames: Mapping[str, Any], frame_scale: float
) -> None:
    """Add the methods, the frames and the schedule of ``settings`` to ``cfg``.

    Args:
        cfg: The config that the model was trained with.
        settings: The adaptation's settings.
        frames: The arguments of ``FrameDataset`` that name its files.
        frame_scale: The factor of the frames' ``scale_range``, so that it brackets their test size.
    """
    _store_original_config(cfg)
    steps = _get_training_pipeline(cfg)
    frame_pipeline = [step for step in steps if get_step_type(step) not in _COLOR_STEPS]
    for crop in (step for step in frame_pipeline if get_step_type(step) == "RandomScaleCrop"):
        if frame_scale != 1:
            crop["scale_range"] = [frame_scale * x for x in crop.get("scale_range", (0.5, 2.0))]
    step = dict(
        frames,
        type="AttachFrame",
        rare_class_prob=settings.rare_class_prob,
        pipeline=frame_pipeline,
    )
    for pipeline in _iter_pipelines(cfg):
        pipeline.append(step)
    if cfg.model.type != "DGSegmentor":
        cfg.model.update(type="DGSegmentor", segmentor=cfg.model.type)
    cfg.model.regularizers = [*(cfg.model.get("regularizers") or ()), *settings.methods]
    configure_schedule(cfg, settings.length, settings.lr_scale)


def configure_schedule(cfg: Config, length: float, lr_scale: float) -> None:
    """Scale the run's length and learning rate, which warms up and then decays to 0."""
    loop = cfg.train_cfg
    kept = {key: loop[key] for key in ("micro_batch",) if key in loop}
    if loop.get("max_iters"):
        kept["max_iters"] = max(round(length * loop.max_iters), 1)
    else:
        kept["epochs"] = length * (loop.get("epochs") or loop.max_epochs)
    cfg.train_cfg = dict(type="ResumableTrainLoop", val_interval=None, **kept)
    for section in (cfg.get("log_processor"), cfg.get("default_hooks", {}).get("checkpoint")):
        if section and section.get("by_epoch"):
            section.update(by_epoch=False, **({"interval": 2000} if "interval" in section else {}))
    cfg.optim_wrapper.optimizer.lr *= lr_scale
    warmup_length = max(math.ceil(_WARMUP_FRACTION * kept.get("max_iters", 1000)), 2)
    cfg.param_scheduler = [
        dict(type="LinearLR", start_factor=0.05, end=warmup_length, by_epoch=False),
        dict(type="PolyLR", power=0.9, eta_min=0.0, by_epoch=False),
    ]


def check_methods(settings: AdaptationSettings, *, has_teacher: bool, source_free: bool) -> None:
    """Check that each method is a ``FrameMethod``, and that labels exist for those that need them.

    Raises:
        InputError: The methods do not fit each other or the arguments.
    """
    has_stored_labels = has_teacher or settings.teacher is not None
    has_labels, reads_stored_labels = has_stored_labels, source_free
    for method in settings.methods:
        name = method.get("type") if isinstance(method, dict) else None
        method_class = MODELS.get(str(name))
        if not (isinstance(method_class, type) and issubclass(method_class, FrameMethod)):
            raise InputError(
                "adaptation.methods must list configs such as dict(type='Distillation'), got "
                f"{method!r}."
            )
        if method_class.reads_labels and not has_labels:
            raise InputError(
                f"{name} needs labels of the frames. Give --teacher CONFIG CHECKPOINT, or list "
                "dict(type='EMATeacher') before it in adaptation.methods."
            )
        has_stored_labels &= not method_class.writes_labels
        reads_stored_labels |= method_class.reads_labels and has_stored_labels
        has_labels |= method_class.writes_labels
    if has_teacher and not (reads_stored_labels and settings.methods):
        raise InputError("This recipe would ignore --teacher. Omit it, or omit --recipe.")
    if source_free and settings.methods and not has_teacher and settings.teacher != "self":
        raise InputError(
            "With --source-free, this recipe has no labels to start from. Omit --recipe, give "
            "--teacher CONFIG CHECKPOINT, or set adaptation.teacher=self."
        )
