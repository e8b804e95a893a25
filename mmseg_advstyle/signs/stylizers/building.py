"""Building a stylizer from its config."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.registry import MODELS

from .base import Stylizer
from .neural import NeuralStylizer


def build_stylizer(config: Mapping[str, Any], device: torch.device | str = "cpu") -> Stylizer:
    """Build a stylizer on ``device``.

    ``TextureStylizer`` ignores the arguments that only ``NeuralStylizer`` takes, so that
    ``stylizer.type=TextureStylizer`` suffices on any config or stored loop.
    """
    ignored = inspect.signature(NeuralStylizer).parameters
    if config.get("type") == "TextureStylizer":
        config = {key: value for key, value in config.items() if key not in ignored}
    return MODELS.build(dict(config)).to(device)
