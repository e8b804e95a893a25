"""Exporting a model as bare weights and as ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.checkpoint import Checkpoint, write_checkpoint
from ..core.filesystem import write_bytes
from ..core.outputs import check_no_overlap, reserve_output_file, reserve_outputs
from ..core.run_record import UNKNOWN_SELECTION
from ..engine.stored_config import CONFIG_KEY, format_prediction_config
from ..engine.task import ExportResult, OnnxOptions, get_task
from ..engine.wrapper import DGWrapper
from .outputs import check_outside_data

WEIGHTS_FILENAME, ONNX_FILENAME = "weights.pth", "model.onnx"

_PROVENANCE_KEYS = ("seed", "iter", "advstyle")
"""The checkpoint metadata that a later report needs to describe the training."""


def export_model(
    model: DGWrapper,
    output_directory: str | Path,
    *,
    onnx: bool = True,
    precision: str = "fp32",
    size: tuple[int, int] | None = None,
    samples: str | Path | Sequence[str | Path] = (),
    min_agreement: float = OnnxOptions.min_agreement,
) -> ExportResult | None:
    """Write ``weights.pth`` and a verified ``model.onnx``, as ``advstyle export`` does.

    Args:
        model: A segmentor from :func:`load_model`. It is moved to the CPU.
        output_directory: Receives both files. Earlier ones move to ``previous/``.
        onnx: Whether to write ``model.onnx``.
        precision: ``fp32``, ``fp16`` or ``int8``.
        size: The fixed width and height of the graph's input, whose batch size is then 1. By
            default all three are dynamic.
        samples: Unlabeled images, videos or directories, for calibration and for the comparison
            with PyTorch. By default the images of the config's datasets.
        min_agreement: The lowest mean IoU of an fp16 or int8 graph's masks with PyTorch's.

    Returns:
        The measurements of ``model.onnx``, if it was written.

    Raises:
        InputError: The model cannot be converted, or the graph disagrees with PyTorch. The output
            directory is then unchanged.
    """
    check_outside_data(model.cfg, output_directory)
    paths = [Path(output_directory, name) for name in (WEIGHTS_FILENAME, ONNX_FILENAME)]
    check_no_overlap(paths, model.input_paths)
    checkpoint, content, result = _build_checkpoint(model), None, None
    if onnx:
        content, result = _convert_to_onnx(
            model, precision=precision, size=size, samples=samples, min_agreement=min_agreement
        )
    # Reserve both files even without `onnx`, so that a stale model.onnx is archived.
    with reserve_outputs(output_directory, files=[path.name for path in paths]):
        write_checkpoint(paths[0], checkpoint)
        if content is not None:
            write_bytes(paths[1], content)
    return result


def export_weights(model: DGWrapper, path: str | Path) -> None:
    """Write the bare network's weights, config and class names, without training state.

    Args:
        model: A segmentor from :func:`load_model`.
        path: The ``.pth`` file to write.

    Raises:
        InputError: ``model`` is a classifier, or ``path`` is one of its inputs.
    """
    check_outside_data(model.cfg, path)
    checkpoint = _build_checkpoint(model)
    with reserve_output_file(path, inputs=model.input_paths):
        write_checkpoint(path, checkpoint)


def export_onnx(model: DGWrapper, path: str | Path, **options: Any) -> float:
    """Write only the ONNX file of :func:`export_model`.

    Args:
        model: A segmentor from :func:`load_model`. It is moved to the CPU.
        path: The ``.onnx`` file to write.
        **options: ``precision``, ``size``, ``samples`` and ``min_agreement``.

    Returns:
        The largest difference between the fp32 logits, relative to the largest logit.

    Raises:
        InputError: The model cannot be converted, or the graph disagrees with PyTorch.
    """
    check_outside_data(model.cfg, path)
    content, result = _convert_to_onnx(model, **options)
    with reserve_output_file(path, inputs=model.input_paths):
        write_bytes(path, content)
    return result.logit_difference


def _convert_to_onnx(
    model: DGWrapper, samples: str | Path | Sequence[str | Path] = (), **options: Any
) -> tuple[bytes, ExportResult]:
    samples = [samples] if isinstance(samples, (str, Path)) else samples
    return get_task(model.cfg).convert_to_onnx(model, OnnxOptions(samples=samples, **options))


def _build_checkpoint(model: DGWrapper) -> Checkpoint:
    network = get_task(model.cfg).build_export_network(model)
    state_dict = {key: value.cpu().contiguous() for key, value in network.state_dict().items()}
    meta = {key: value for key, value in model.checkpoint_meta.items() if key in _PROVENANCE_KEYS}
    meta.setdefault("advstyle", dict(selection=UNKNOWN_SELECTION))
    meta |= {"dataset_meta": model.dataset_meta, CONFIG_KEY: format_prediction_config(model.cfg)}
    return dict(state_dict=state_dict, meta=meta)
