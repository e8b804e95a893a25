"""Loading the config of a segmentation or classification run."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from ..core import config as core_config
from ..core.config import ConfigLike, use_default_scope
from ..engine.stock_settings import convert_stock_settings
from ..engine.task import get_task
from ..models.backbones.huggingface import store_architectures
from ..segmentation.stock_report import add_report_hook


def load_config(config: ConfigLike, options: Mapping[str, Any] | None = None) -> Config:
    """Read or copy a config, and register the modules of its task and of its ``custom_imports``.

    Stock loops, checkpoint hooks and dataset wrappers are replaced by equivalents that resume
    exactly, and a stock metric gets a report. MMEngine's default scope is not changed.

    Args:
        config: A file, the name of a shipped config, or a config to copy.
        options: Values by key path, applied as ``--cfg-options`` applies them.

    Raises:
        InputError: The config is missing or invalid, or ``options`` does not match its structure.
    """
    cfg = core_config.load_config(config, options)
    get_task(cfg)  # a config's `custom_imports` replaces that of its base, which names the task
    with use_default_scope(cfg):
        convert_stock_settings(cfg)
    add_report_hook(cfg)
    store_architectures(cfg.model)
    return cfg
