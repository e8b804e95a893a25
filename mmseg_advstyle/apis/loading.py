"""Loading a trained model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS

from ..core.checkpoint import extract_state_dict, read_checkpoint
from ..core.config import ConfigLike, use_default_scope
from ..core.device import select_device
from ..engine.hooks.state_dict_check import check_same_network, check_state_dict
from ..engine.stored_config import CONFIG_KEY, read_stored_config
from ..engine.task import get_task
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from ..segmentation.onnx_model import OnnxFile
from .config import load_config


def load_model(
    config: ConfigLike | None = None,
    checkpoint: str | Path | None = None,
    *,
    device: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> DGWrapper:
    """Load a segmentor or classifier in eval mode, without any dataset or download.

    ``load_model(checkpoint)`` reads the config that the file stores, and runs no code from it. That
    model has no augmenter or regularizer.

    Args:
        config: A file, the name of a shipped config, or a config. A stock model is wrapped.
        checkpoint: A ``.pth`` or ``.safetensors`` file, or an exported ``.onnx`` file.
        device: A PyTorch device name. By default a GPU if there is one.
        options: Values by key path, as in ``--cfg-options``.

    Returns:
        The model, with ``cfg``, ``dataset_meta`` (classes and palette), ``checkpoint_meta`` and
        ``input_paths`` (the checkpoint and the config file) set.

    Raises:
        InputError: The checkpoint is unreadable or of another network, it needs ``config``, or
            ``device`` is unusable.
    """
    if checkpoint is None:
        if not isinstance(config, (str, Path)) or Path(config).suffix == ".py":
            raise InputError("load_model needs a checkpoint, alone or after its config.")
        checkpoint = Path(config)
        config = None
    if Path(checkpoint).suffix.lower() == ".onnx":
        file = OnnxFile(checkpoint)
        cfg = load_config(file.read_config() if config is None else config, options)
        model = file.build_model(cfg, device)
    else:
        model = _load_checkpoint(config, checkpoint, options).to(select_device(device))

    paths = (checkpoint, model.cfg.filename)
    model.input_paths = list(dict.fromkeys(Path(path).expanduser() for path in paths if path))
    stored_metainfo = model.checkpoint_meta.get("dataset_meta") or {}
    model.dataset_meta = {
        key: list(stored_metainfo.get(key) or default)
        for key, default in get_task(model.cfg).get_default_metainfo(model).items()
    }
    return model.eval()


def _load_checkpoint(
    config: ConfigLike | None, checkpoint: str | Path, options: Mapping[str, Any] | None
) -> DGWrapper:
    content = read_checkpoint(checkpoint)
    meta = content.get("meta", {})
    is_stored_network = config is None and not options
    if config is None:
        config = read_stored_config(meta.get(CONFIG_KEY), checkpoint)
    cfg = load_config(config, options)
    model_type = get_task(cfg).model_type
    with use_default_scope(cfg):
        model = MODELS.build({"data_preprocessor": cfg.get("data_preprocessor"), **cfg.model})
        if not isinstance(model, model_type):
            model = model_type(model)
    model = revert_sync_batchnorm(model)
    check_state_dict(model, content)
    if not is_stored_network:
        check_same_network(model, cfg, content)
    model.load_state_dict(extract_state_dict(content), strict=False)
    model.cfg, model.checkpoint_meta = cfg, meta
    return model
