"""A baseline, AdvStyle, monitoring and adaptation, on generated data."""

import contextlib
import io
import shutil
import warnings
from pathlib import Path
from typing import Any

from ..core.config_paths import get_config_directory
from ..core.device import limit_threads
from ..core.outputs import reserve_outputs
from ..engine.work_dir import list_checkpoints
from ..reports.comparison import Comparison, compare_runs
from ..reports.html import HTML_FILENAME, write_comparison_page
from ..segmentation.datasets.synthetic import CLASSES, LIGHTS, write_scenes
from .adaptation import adapt
from .loading import load_model
from .monitoring import monitor
from .training import train

DEMO_NOTE = (
    "The data is generated, and the settings were chosen for this demo: a tiny network, and gamma "
    "30 instead of the paper's 3. The first two runs have the same data, schedule and seed. The "
    "third adapts the second to other, unlabeled scenes under the three lights. The scores "
    "illustrate the methods, and do not predict results on real streets."
)
_SOURCE_LIGHT = "noon"


def run_demo(
    work_dir: str | Path = "work_dirs/demo",
    *,
    iterations: int | None = None,
    seed: int | None = None,
) -> Comparison:
    """Train a baseline and AdvStyle on generated streets at noon, then monitor and adapt AdvStyle.

    Args:
        work_dir: The directory for the data, the runs and the report.
        iterations: The length of each training. By default the config's.
        seed: The seed of all runs. By default the config's.

    Returns:
        The comparison of the three runs on sunset, fog and night.
    """
    with reserve_outputs(work_dir, files=[HTML_FILENAME], directories=["data"]) as directory:
        options = _write_datasets(directory / "data")
        if iterations:
            options["train_cfg.max_iters"] = iterations
        frames = [directory / "data/unlabeled" / light for light in LIGHTS]

        def get_arguments(name: str) -> dict[str, Any]:
            progress = {"default_hooks.progress": dict(type="TrainProgressHook", title=name)}
            return dict(work_dir=directory / name, seed=seed, options=options | progress)

        # Each run writes its log to its work directory.
        quiet_stdout = contextlib.redirect_stdout(io.StringIO())
        with limit_threads(), quiet_stdout, warnings.catch_warnings(action="ignore"):
            for name in ("baseline", "advstyle"):
                config = get_config_directory() / "demo" / f"{name}.py"
                train(config, **get_arguments(name))
            checkpoint = list_checkpoints(directory / "advstyle")[-1]
            result = monitor(load_model(config, checkpoint, options=options), frames, label_count=5)
            adapt(config, checkpoint, frames[1:], **get_arguments("adapted"))
        runs = [directory / name for name in ("baseline", "advstyle", "adapted")]
        comparison = compare_runs(runs)
        caption = f"demo/advstyle on unlabeled scenes: {', '.join(LIGHTS)}"
        monitoring = dict(result.build_page_content(), caption=caption)
        page_path = directory / HTML_FILENAME
        write_comparison_page(comparison, page_path, note=DEMO_NOTE, monitoring=monitoring)
    return comparison


def _write_datasets(directory: Path) -> dict[str, object]:
    """Write the scenes of each lighting, and return the config options that name them."""
    write_scenes(directory / _SOURCE_LIGHT, 160, light=_SOURCE_LIGHT)
    write_scenes(directory / "validation", 40, light=_SOURCE_LIGHT, seed=1)
    options: dict[str, object] = {
        "train_dataloader.dataset.data_root": str(directory / _SOURCE_LIGHT),
        "source_validation": dict(
            type="SegFolder", data_root=str(directory / "validation"), classes=list(CLASSES)
        ),
    }
    for light in LIGHTS:
        scenes = directory / "unlabeled" / light
        write_scenes(scenes, 24, light=light, seed=2)
        shutil.rmtree(scenes / "labels")
        if light != _SOURCE_LIGHT:
            write_scenes(directory / light, 32, light=light)
            for loader in ("val", "test"):
                key = f"{loader}_dataloader.dataset.domains.{light}.data_root"
                options[key] = str(directory / light)
    return options
