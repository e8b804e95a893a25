"""Generating a config for custom data directories."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..core.outputs import write_new_file
from ..data.images import ImageReader
from ..engine.config_template import ConfigInputs, check_utf8, get_absolute_path, name_domains
from ..engine.task import load_task
from ..errors import InputError


def generate_config(
    source: str | Path,
    output_file: str | Path = "my_config.py",
    *,
    task: str = "segmentation",
    targets: Sequence[str | Path] = (),
    classes: Sequence[str] | None = None,
    value_range: Sequence[float] | None = None,
    alpha: str = "auto",
    **task_options: object,
) -> Path:
    """Check data directories, and write a config that trains on them, as ``advstyle init`` does.

    Args:
        source: The training data: images with masks or a labeling tool's export for segmentation,
            or one subdirectory per class for classification.
        output_file: The new ``.py`` file.
        task: ``segmentation`` or ``classification``.
        targets: The directories to evaluate on. Without any, a segmentation source is split.
        classes: The class names. By default they are inferred from the labels.
        value_range: The values of black and white in images that are not 8-bit.
        alpha: The background of transparent images, or ``ignore`` to drop a fourth band.
        **task_options: For segmentation, the command's flags: ``label_map``, ``label_tag``,
            ``background``, ``category_map`` (a mapping), ``val_ratio``, ``extra_sources`` (a list
            for ``--add-source``), ``weights``, ``backbone``, ``recipe`` and ``checkpoint``.

    Returns:
        The path of the config.

    Raises:
        InputError: ``output_file`` exists, or the data is invalid.
    """
    output_file = Path(output_file)
    if os.path.lexists(output_file) or output_file.suffix != ".py":
        raise InputError(f"{output_file} must be a new file that ends in .py. Give another --out.")
    check_utf8([str(output_file.absolute())])
    reader = ImageReader(value_range=value_range, alpha=alpha)
    inputs = ConfigInputs(
        get_absolute_path(source), name_domains(targets), classes, reader, output_file.absolute()
    )
    write_new_file(output_file, load_task(task).format_config(inputs, **task_options).encode())
    return output_file
