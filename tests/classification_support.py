"""Small builders that the classification tests share."""

import numpy as np
import torch
from support import ROOT, save_image
from torch.testing import assert_close

from mmseg_advstyle import apis

CONFIGS = ROOT / "configs/classification"
NAMES = sorted(path.stem for path in CONFIGS.glob("*.py"))


def write_class_directories(root, classes, count, size=12):
    """Write ``count`` noisy images for each class, whose color encodes the class index."""
    generator = np.random.default_rng(len(str(root.name)))
    for index, name in enumerate(classes):
        color = 40 + 150 * np.array([index & 1, index >> 1 & 1, index >> 2 & 1])
        for image_index in range(count):
            pixels = color + generator.integers(50, size=(size, size, 3))
            save_image(root / name / f"pic_{image_index:03d}.png", pixels.astype(np.uint8))
    return root


def load_small_config(name, pacs, **overrides):
    """Load a shipped config with a narrow network, for six iterations on the tiny PACS.

    Digits' methods get PACS's data and network too: the Digits network is slow to save.
    """
    shipped_cfg = apis.load_config(CONFIGS / f"{name}.py")
    cfg = shipped_cfg if name.startswith("pacs") else apis.load_config(CONFIGS / "pacs_erm.py")
    options = {
        "model.precision": "fp32",
        "model.backbone": dict(init_cfg=None, base_channels=2, stem_channels=2),
        "model.backbone.strides": (1, 1, 1, 2),
        "model.head.in_channels": 16,
        "train_cfg.max_iters": 6,
        "train_dataloader.batch_size": 4,
        "default_hooks.checkpoint.interval": 3,
        "log_level": "WARNING",
    }
    if shipped_cfg is not cfg:
        network_keys = ("backbone", "head", "data_preprocessor")
        cfg.model.update(
            {key: value for key, value in shipped_cfg.model.items() if key not in network_keys}
        )
        cfg.default_hooks = shipped_cfg.default_hooks
    for loader in ("train", "val", "test"):
        options[f"{loader}_dataloader.dataset.shared.data_root"] = str(pacs)
        options[f"{loader}_dataloader.dataset.pipeline.1.scale"] = 24
    if "pool" in cfg.default_hooks:
        options |= {"model.interval": 2, "model.rounds": 2, "model.steps": 2}
    if cfg.model.type == "MADA":
        options["model.encoder_epochs"] = 1
    if cfg.model.type == "L2D":
        options |= {"model.size": 24, "model.head.width": 8}
    if "jigen" in name:
        options["model.regularizers.0.in_channels"] = 16
    return apis.load_config(apis.load_config(cfg, options), overrides)


def build_classifier(config, **overrides):
    """Build the model of a config, or of a shipped config's name, in fp32 with seeded weights."""
    from mmpretrain.registry import MODELS

    config = CONFIGS / f"{config}.py" if isinstance(config, str) else config
    torch.manual_seed(0)
    return MODELS.build(apis.load_config(config, {"model.precision": "fp32", **overrides}).model)


def make_digit_batch(count):
    generator = torch.Generator().manual_seed(1)
    return torch.rand(count, 3, 32, 32, generator=generator), torch.arange(count) % 3


def assert_same_gradients(actual_loss, expected_loss, weights):
    assert_close(actual_loss, expected_loss)
    actual, expected = (torch.autograd.grad(loss, weights) for loss in (actual_loss, expected_loss))
    assert_close(actual, expected, atol=1e-6, rtol=1e-3)
