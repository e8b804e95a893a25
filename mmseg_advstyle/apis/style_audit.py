"""Auditing a segmentor's robustness to style and corruptions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.filesystem import write_json
from ..core.outputs import reserve_outputs
from ..data.domains import list_data_directories
from ..engine.sample_batches import build_source_dataset
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from ..ops.corruptions import CORRUPTIONS, MAX_SEVERITY
from ..segmentation.style_audit import (
    AuditSettings,
    measure_style_sensitivity,
    plot_style_sensitivity,
)
from ..segmentation.task import TASK as SEGMENTATION
from .outputs import check_outside_data


def audit(
    model: DGWrapper,
    output_directory: str | Path | None = None,
    *,
    strengths: Sequence[float] = (0.1, 0.2, 0.4, 0.8),
    corruptions: Sequence[str] = ("gaussian_noise", "defocus_blur", "jpeg"),
    severities: Sequence[int] = (1, 3, 5),
    image_count: int = 32,
    step_count: int = 2,
) -> dict[str, Any]:
    """Evaluate source images under style shifts and corruptions, as ``advstyle audit`` does.

    Args:
        model: A segmentor from :func:`load_model`.
        output_directory: Receives ``audit.json`` and ``audit.png``. By default nothing is written.
        strengths: The root mean square changes of the style, in normalized units.
        corruptions: Among the defaults, ``shot_noise`` and ``impulse_noise``.
        severities: Their severities, from 1 to 5. With only 0, no image is corrupted.
        image_count: The number of source images.
        step_count: The gradient ascent steps per strength, which start from the previous result.

    Returns:
        The content of ``audit.json``.

    Raises:
        InputError: ``model`` is a classifier, no strength is positive, or a corruption or a
            severity is unknown.
    """
    SEGMENTATION.check_config(model.cfg, "audit")
    positive_strengths = sorted({strength for strength in strengths if strength > 0})
    if not positive_strengths:
        raise InputError(f"strengths must contain a value above 0, got {list(strengths)}.")
    if not set(corruptions) <= CORRUPTIONS.keys():
        raise InputError(f"corruptions must be among {', '.join(CORRUPTIONS)}, got {corruptions}.")
    if not set(severities) <= set(range(MAX_SEVERITY + 1)):
        raise InputError(f"severities must be integers from 0 to {MAX_SEVERITY}, got {severities}.")
    settings = AuditSettings(
        strengths=positive_strengths,
        corruptions=list(dict.fromkeys(corruptions)) if any(severities) else [],
        severities=sorted({int(severity) for severity in severities if severity}),
        image_count=image_count,
        step_count=step_count,
    )
    dataset = build_source_dataset(model.cfg, training=False)
    if output_directory is None:
        return measure_style_sensitivity(model, dataset, settings)
    check_outside_data(model.cfg, output_directory)
    inputs: list[str | Path] = [*model.input_paths, *list_data_directories(dataset)]
    with reserve_outputs(
        output_directory, files=["audit.json", "audit.png"], inputs=inputs
    ) as directory:
        result = measure_style_sensitivity(model, dataset, settings)
        write_json(directory / "audit.json", result)
        plot_style_sensitivity(result, directory / "audit.png")
    return result
