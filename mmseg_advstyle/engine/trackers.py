"""Experiment trackers, as back ends of MMEngine's visualizer."""

import os
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import VISBACKENDS
from mmengine.visualization import MLflowVisBackend, WandbVisBackend

from ..core.environment import import_optional
from ..core.run_record import get_run_name
from ..errors import InputError

_BACKEND_TYPES = dict(
    tensorboard="TensorboardVisBackend", wandb="WandbRunVisBackend", mlflow="MLflowRunVisBackend"
)


@VISBACKENDS.register_module()
class WandbRunVisBackend(WandbVisBackend):
    """``WandbVisBackend`` that does not upload the Python files below the current directory."""

    def add_config(self, config: Config, **kwargs: object) -> None:
        """Store ``config`` as that of the run."""
        self.experiment.config.update(config.to_dict())


@VISBACKENDS.register_module()
class MLflowRunVisBackend(MLflowVisBackend):
    """``MLflowVisBackend`` with MLflow's default store, since MLflow rejects MMEngine's."""

    def __init__(self, save_dir: str, **kwargs: Any) -> None:
        # Read here, so that a URI with a password is in no saved config.
        uri = os.environ.get("MLFLOW_TRACKING_URI", "sqlite:///mlflow.db")
        defaults = dict(tracking_uri=uri, exp_name=os.environ.get("MLFLOW_EXPERIMENT_NAME"))
        super().__init__(save_dir, **defaults | kwargs)

    def add_image(self, name: str, image: np.ndarray, step: int = 0, **kwargs: object) -> None:
        """Store an RGB image as ``<name>_<step>.png``. MLflow needs the suffix."""
        super().add_image(f"{name}_{step}.png", image, step)


def check_tracker(name: str) -> None:
    """Raise an ``InputError`` unless ``name`` is a tracker whose package is installed."""
    if name not in _BACKEND_TYPES:
        raise InputError(f"logger must be one of {', '.join(_BACKEND_TYPES)}, got {name!r}.")
    import_optional(name, f"--logger {name}")


def add_tracker(cfg: Config, name: str) -> None:
    """Add the back end of the tracker ``name`` to the visualizer of ``cfg``, unless it has one."""
    check_tracker(name)
    visualizer = cfg.get("visualizer") or dict(type="Visualizer")
    backends = visualizer.get("vis_backends") or [dict(type="LocalVisBackend")]
    backends = [backends] if isinstance(backends, dict) else list(backends)
    if not any(name in str(backend["type"]).lower() for backend in backends):
        run_name = get_run_name(cfg.filename)
        arguments: dict[str, dict[str, object]] = dict(
            wandb=dict(init_kwargs=dict(name=run_name)), mlflow=dict(run_name=run_name)
        )
        backends.append(dict(type=_BACKEND_TYPES[name], **arguments.get(name, {})))
    cfg.visualizer = dict(visualizer, vis_backends=backends)
