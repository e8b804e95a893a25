"""Reading all data of a config, and reporting every problem at once."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.config import ConfigLike, iter_nested_dicts, use_default_scope
from ..core.filesystem import atomic_write
from ..core.outputs import reserve_output_file
from ..data.checks import DataCheckResult
from ..engine.protocols import iter_domain_configs, select_targets
from ..engine.source_validation import get_source_validation_config
from ..engine.task import get_task
from ..reports.images import make_image_grid
from .config import load_config


def check_data(
    config: ConfigLike,
    output_directory: str | Path = "work_dirs/check",
    *,
    targets: Sequence[str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> DataCheckResult:
    """Decode every source and target sample, as ``advstyle check`` does.

    Args:
        config: A file, the name of a shipped config, or a config.
        output_directory: Receives ``overlays.png``, which shows samples of each domain.
        targets: The names of the targets to check. By default all.
        options: Values by key path, as in ``--cfg-options``.

    Returns:
        The problems, warnings and class frequencies. Invalid data raises no exception.
    """
    cfg = load_config(config, options)
    select_targets(cfg, targets)
    class_counts = [
        node["num_classes"] for node in iter_nested_dicts(cfg.model) if "num_classes" in node
    ]
    domains = list(iter_domain_configs(cfg))
    if cfg.get("source_validation") is not None:
        validation = get_source_validation_config(cfg)
        if all(validation != domain for _, domain in domains):
            domains.append(("source validation", validation))
    with use_default_scope(cfg):
        result = get_task(cfg).data_checker.inspect_domains(domains, class_counts)
    inputs = [*filter(None, [cfg.filename]), *result.directories]
    with reserve_output_file(Path(output_directory, "overlays.png"), inputs=inputs) as path:
        if result.previews:
            with atomic_write(path) as file:
                make_image_grid(result.previews).save(file, "png")
            result.overlay_file = path
    return result
