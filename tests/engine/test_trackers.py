import sys
from importlib.machinery import ModuleSpec
from unittest.mock import MagicMock

import numpy as np
import pytest
from mmengine.config import Config
from mmengine.registry import VISBACKENDS

from mmseg_advstyle.engine.trackers import add_tracker
from mmseg_advstyle.errors import InputError


def build_backend(name, monkeypatch):
    """Return the back end that ``--logger name`` adds, and the mock of its package."""
    package = MagicMock(__spec__=ModuleSpec(name, None))
    monkeypatch.setitem(sys.modules, name, package)
    cfg = Config()
    for _ in range(2):
        add_tracker(cfg, name)
    local_backend, backend = cfg.visualizer.vis_backends
    assert local_backend.type == "LocalVisBackend"
    return VISBACKENDS.build(dict(backend, save_dir="logs")), package


def test_wandb_receives_the_config_and_no_code(monkeypatch):
    backend, wandb = build_backend("wandb", monkeypatch)
    backend.add_config(Config(dict(gamma=3)))
    wandb.config.update.assert_called_once_with(dict(gamma=3))
    wandb.run.log_code.assert_not_called()


def test_mlflow_uses_the_store_of_the_environment(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///other.db")
    monkeypatch.setattr("mmengine.logging.MMLogger.get_current_instance", MagicMock())
    backend, mlflow = build_backend("mlflow", monkeypatch)
    backend.add_image("styles", np.zeros((1, 1, 3), np.uint8), step=5)
    mlflow.set_tracking_uri.assert_called_once_with("sqlite:///other.db")
    assert mlflow.log_image.call_args.args[1] == "styles_5.png"


def test_add_tracker_names_a_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match="pip install wandb"):
        add_tracker(Config(), "wandb")
