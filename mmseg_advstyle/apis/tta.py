"""Configuring test-time augmentation."""

from typing import Any

from mmengine.config import Config

from ..core.config import iter_nested_dicts
from ..engine.task import get_task
from ..errors import InputError

type Pipeline = list[dict[str, Any]]

_DEFAULT_PIPELINE = [
    dict(type=name) for name in ("LoadImageFromFile", "LoadAnnotations", "PackSegInputs")
]


def _add_views(pipeline: Pipeline, scales: tuple[float, ...]) -> Pipeline:
    """Return ``pipeline`` with a view for each of ``scales``, and its mirror image."""
    *steps, pack = pipeline
    label_steps = [step for step in steps if step["type"] == "LoadAnnotations"]
    stages = [
        [dict(type="Resize", scale_factor=scale, keep_ratio=True) for scale in scales],
        [dict(type="RandomFlip", prob=prob, direction="horizontal") for prob in (0.0, 1.0)],
        label_steps,
        [pack],
    ]
    views = dict(type="TestTimeAug", transforms=[stage for stage in stages if stage])
    return [*(step for step in steps if step not in label_steps), views]


def enable_tta(cfg: Config) -> None:
    """Change ``cfg`` so that a test averages several views of each image.

    A custom ``tta_pipeline`` is used as it is. The default views are added to the test
    pipeline of each target, so that its resizing and color type still apply.
    """
    datasets = [
        node for node in iter_nested_dicts(cfg.test_dataloader.dataset) if node.get("pipeline")
    ]
    if "tta_model" not in cfg or not datasets:
        raise InputError("--tta needs `tta_model` and a test dataset with a `pipeline`.")
    pipeline = cfg.get("tta_pipeline")
    scales = get_task(cfg).tta_scales
    is_custom = pipeline and pipeline != _add_views(_DEFAULT_PIPELINE, scales)
    for dataset in datasets:
        dataset["pipeline"] = pipeline if is_custom else _add_views(dataset["pipeline"], scales)
    # The wrapper would prefer a top-level preprocessor to that of the model.
    if preprocessor := cfg.pop("data_preprocessor", None):
        cfg.model.setdefault("data_preprocessor", preprocessor)
    cfg.model = dict(cfg.tta_model, module=cfg.model)
    if cfg.model["type"] == "SegTTAModel":
        cfg.model["type"] = "AverageSegTTA"
    # The checkpoint's `state_dict` is the moving average already. Under the wrapper, MMPretrain's
    # hook would load untrained weights.
    hooks = cfg.get("custom_hooks") or ()
    cfg.custom_hooks = [hook for hook in hooks if "EMAHook" not in str(hook["type"])]
