"""Importing checkpoints of other projects."""

from pathlib import Path

from mmengine.registry import MODELS

from ..core.checkpoint import extract_state_dict, read_checkpoint, write_checkpoint
from ..core.config import ConfigLike, use_default_scope
from ..core.outputs import reserve_output_file
from ..core.run_record import RunRecord, get_run_name
from ..core.settings import collect_model_settings
from ..engine.stored_config import format_prediction_config
from ..errors import InputError
from ..segmentation.datasets.cityscapes_classes import CLASSES, PALETTE
from ..segmentation.robustnet import map_robustnet_keys
from ..segmentation.task import TASK as SEGMENTATION
from .config import load_config


def import_robustnet(
    config: ConfigLike, checkpoint: str | Path, output_file: str | Path
) -> dict[str, str]:
    """Convert a plain, IBN or ISW checkpoint of RobustNet.

    RobustNet does not save ISW's masks, which only training needs.

    Args:
        config: The config of the same network.
        checkpoint: RobustNet's ``.pth`` file.
        output_file: The new ``.pth`` file.

    Returns:
        The new name of each key.

    Raises:
        InputError: ``output_file`` exists, or a key of the file or of the model has no match.
    """
    if Path(output_file).exists():
        raise InputError(f"{output_file} exists. Remove it, or give another name.")
    cfg = load_config(config)
    SEGMENTATION.check_config(cfg, "import-robustnet")
    with use_default_scope(cfg):
        model = MODELS.build(cfg.model)
    state_dict = extract_state_dict(read_checkpoint(checkpoint))
    keys = map_robustnet_keys(state_dict, model, checkpoint)
    # The plain and the ISW MobileNetV2 have equal keys, so only this record distinguishes them.
    record = RunRecord(name=get_run_name(cfg.filename), settings=collect_model_settings(cfg))
    meta = dict(
        cfg=format_prediction_config(cfg),
        dataset_meta=dict(classes=CLASSES, palette=PALETTE),
        advstyle=dict(selection="imported from RobustNet", training=record.to_dict()),
    )
    converted = {keys[key]: value for key, value in state_dict.items()}
    inputs = [path for path in (checkpoint, cfg.filename) if path]
    with reserve_output_file(output_file, inputs=inputs):
        write_checkpoint(output_file, dict(state_dict=converted, meta=meta))
    return keys
