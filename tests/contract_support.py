"""A tiny config for each registered method."""

from pathlib import Path

import torch
from classification_support import load_small_config
from mmengine.config import Config
from mmengine.registry import MODELS
from support import ISW, TINY_VIT

from mmseg_advstyle import apis
from mmseg_advstyle.augment import Augmenter
from mmseg_advstyle.classification import DGClassifier
from mmseg_advstyle.engine.frame_method import FrameMethod
from mmseg_advstyle.regularizers import Regularizer

# A method without an entry here gets its default arguments on the segmentor.
SEGMENTATION_OPTIONS = {
    "ISW": {
        **ISW,
        "default_hooks.isw": dict(type="ISWHook", warmup_iters=1, rounds=1, image_count=2),
    },
    "StyleHallucination": {
        "model.regularizers": [dict(type="StyleHallucination", channels=16)],
        "default_hooks.style_basis": dict(type="StyleBasisHook"),
    },
    "Retrospection": {"model.regularizers": [dict(type="Retrospection", classes=(1, 5))]},
    "SwitchableWhitening": {"model.backbone.style_norm": dict(type="SwitchableWhitening")},
    "IterNorm": {"model.backbone.style_norm": dict(type="IterNorm")},
    "DINOv2": TINY_VIT,
    "DSU": {"model.regularizers": [dict(type="DSU"), dict(type="EFDMix")]},
    "PyramidConsistency": {
        "model.augmenter": dict(type="ReferenceStyle", _delete_=True),
        "model.regularizers": [dict(type="PyramidConsistency")],
    },
    "SpectrumMatching": {"model.augmenter": dict(type="SpectrumMatching", _delete_=True)},
}
CLASSIFICATION_CONFIGS = {
    "ADA": "digits_ada",
    "MEADA": "digits_meada_advstyle",
    "MADA": "digits_mada",
    "JiGen": "pacs_jigen",
    "RSCHead": "pacs_rsc_advstyle",
    "L2D": "pacs_l2d_advstyle",
    "CCSA": "digits_ccsa",
    "DSNE": "digits_dsne",
    "AugmenterChain": "pacs_advstyle_stretch",
}
# The configs of DSU, PyramidConsistency and AugmenterChain include these.
INCLUDED_METHODS = ("EFDMix", "ReferenceStyle", "ContrastStretch")


def list_methods():
    """Return the name of each registered augmenter, regularizer and training scheme."""
    registries = [MODELS, *MODELS.children.values()]
    return sorted(
        {*SEGMENTATION_OPTIONS, *CLASSIFICATION_CONFIGS}
        | {
            name
            for registry in registries
            for name, module_class in registry.module_dict.items()
            if name not in INCLUDED_METHODS
            and module_class.__module__.startswith("mmseg_advstyle.")
            and issubclass(module_class, (Augmenter, Regularizer, DGClassifier))
            and module_class is not DGClassifier
            and not issubclass(module_class, FrameMethod)  # see apis/test_adaptation.py
        }
    )


def load_method_config(name, segmentation_config, pacs):
    """Return a config that trains for 6 iterations, and saves after 3."""
    if name in CLASSIFICATION_CONFIGS:
        return load_small_config(CLASSIFICATION_CONFIGS[name], pacs)
    options = SEGMENTATION_OPTIONS.get(name)
    if options is None and issubclass(MODELS.get(name), Augmenter):
        options = {"model.augmenter": dict(type=name, _delete_=True)}
    options = options or {"model.regularizers": [dict(type=name)]}
    if name in ("PyramidConsistency", "SpectrumMatching"):
        directory = str(segmentation_config.parent / "night/images")
        options = {**options, "model.augmenter.reference_directory": directory}
    schedule = {"train_cfg.max_iters": 6, "default_hooks.checkpoint.interval": 3}
    return apis.load_config(segmentation_config, {**schedule, **options})


def train_each_config(rank, configs, directory):
    """Train on this rank, and save the weights that must be equal on all ranks."""
    Config.pretty_text = property(lambda cfg: "pass")  # formatting it takes seconds
    for name, cfg in configs.items():
        work_dir = Path(directory, name)
        runner = apis.train(Config(cfg), work_dir=work_dir, validate=False, launcher="pytorch")
        state = runner.model.module.state_dict()
        # Without SyncBN, each CPU rank has running statistics of its own.
        state = {key: value for key, value in state.items() if "running_" not in key}
        torch.save(state, work_dir / f"rank{rank}.pt")
