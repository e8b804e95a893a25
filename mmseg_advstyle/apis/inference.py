"""Segmenting or classifying images, videos and directories."""

from collections.abc import Collection
from pathlib import Path

from ..data.frames import is_video, list_frame_files
from ..engine.task import InferenceOptions, InferenceResult, get_task
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from .outputs import check_outside_data


def run_inference(
    model: DGWrapper,
    source: str | Path,
    output_directory: str | Path,
    *,
    outputs: Collection[str] | None = None,
    frame_stride: int = 1,
) -> InferenceResult:
    """Write the model's predictions for files, as ``advstyle infer`` does.

    Args:
        model: A model from :func:`load_model`.
        source: An image, a video, or a directory of them. A classifier accepts no videos.
        output_directory: Receives a directory for each of a segmentor's ``outputs``, or a
            classifier's ``predictions.csv``. Earlier outputs move to ``previous/``.
        outputs: Any of ``masks``, ``overlays`` and ``confidence``. By default the first two.
        frame_stride: Segment only every ``frame_stride``-th frame of each video.

    Returns:
        The completed and the failed files. A failure does not stop the other files.

    Raises:
        InputError: ``source`` contains no image or video or overlaps the outputs, or an option
            is invalid.
    """
    check_outside_data(model.cfg, output_directory)
    source, listing_failures = Path(source).expanduser(), list[str]()
    files = list_frame_files([source], listing_failures)
    if frame_stride < 1:
        raise InputError(f"frame_stride must be at least 1, not {frame_stride}.")
    if frame_stride > 1 and not any(map(is_video, files.values())):
        raise InputError(f"--frame-stride applies to videos, but {source} has none. Remove it.")
    options = InferenceOptions(
        outputs=[outputs] if isinstance(outputs, str) else outputs, frame_stride=frame_stride
    )
    task = get_task(model.cfg)
    result = task.run_inference(model, files, source, Path(output_directory), options)
    result.failures += listing_failures
    return result
