"""A small experiment on synthetic signs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.config_paths import config_path
from ...core.device import limit_threads
from ...core.filesystem import write_bytes
from ...core.locks import lock_directory
from ...core.outputs import create_output_directory
from ...reports.schema import Report
from ..config import load_sign_config
from ..datasets.images import encode_png, to_array
from ..datasets.synthetic import write_signs
from .run import run_experiment
from .stages import Experiment

_GRAFFITI_OPTIONS = {
    "experiment.degradations.graffiti": dict(type="SignGraffiti", severity=0.7, _delete_=True)
}


def run_demo(
    work_dir: str | Path = "work_dirs/signs_demo", options: Mapping[str, Any] | None = None
) -> Report:
    """Generate signs, train, adapt to rust, and write graffiti images for ``signs watch``."""
    work_dir = Path(work_dir)
    create_output_directory(work_dir)
    with lock_directory(work_dir):
        write_signs(work_dir / "data", train=100, test=30)
        options = {"data.data_root": str((work_dir / "data").resolve()), **(options or {})}
        config = load_sign_config(config_path("signs/demo.py"), options)
        with limit_threads():  # synchronization would dominate with a model this small
            report = run_experiment(config, work_dir)
        test_sets = Experiment(load_sign_config(config, _GRAFFITI_OPTIONS), work_dir).test_sets
        for index, image in enumerate(test_sets["graffiti"].images):
            if not (path := work_dir / "graffiti" / f"{index:04d}.png").exists():
                write_bytes(path, encode_png(to_array(image)))
    return report
