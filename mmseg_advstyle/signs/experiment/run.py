"""The entry point of ``advstyle signs experiment``."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...core.locks import lock_directory
from ...core.outputs import create_output_directory, reserve_outputs
from ...errors import InputError
from ...reports.html import HTML_FILENAME
from ...reports.schema import REPORT_FILENAME, Report
from ..config import SignConfigLike, load_sign_config
from ..loop import SignLoop
from ..splits import read_splits
from ..store import SignStore
from .one_shot import evaluate_one_shot
from .report import write_report
from .resume_check import check_same_experiment, compute_data_fingerprint
from .stages import CLEAN, Experiment, StageResult

# The clean ratio of the models of Table I, by their key in reports and stage files.
_TABLE_CLEAN_RATIOS = dict(mixed=0.5, stylised=0.0)


def run_experiment(
    config: SignConfigLike,
    work_dir: str | Path,
    *,
    sequence: bool = False,
    table: bool = False,
    one_shot: bool = False,
    device: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Report:
    """Run the stages that ``work_dir`` does not contain yet, and write the report.

    Args:
        config: A sign config.
        work_dir: A new directory, or that of an experiment to resume.
        sequence: Also adapt to the degradations after the first, one round each.
        table: Also train the models of the paper's Table I.
        one_shot: Also train on the seen classes only, and evaluate the others.
        device: A PyTorch device. By default a GPU, if there is one.
        options: Settings to override, as with ``--cfg-options``.

    Raises:
        InputError: ``work_dir`` contains an experiment with other settings or data.
    """
    config, work_dir = load_sign_config(config, options), Path(work_dir)
    experiment = Experiment(config, work_dir)
    if one_shot and not config.experiment.one_shot:
        raise InputError("--one-shot requires experiment.one_shot with the `seen` classes.")
    create_output_directory(work_dir)
    with lock_directory(work_dir), _open_loop(experiment, device) as experiment.loop:
        results = _run_stages(experiment, sequence=sequence, table=table, one_shot=one_shot)
        with reserve_outputs(work_dir, files=[HTML_FILENAME, REPORT_FILENAME]):
            return write_report(experiment, results)


def _open_loop(experiment: Experiment, device: str | None) -> SignLoop:
    """Open the experiment's loop, after training it or checking that it can be resumed."""
    config, store = experiment.config, SignStore(experiment.work_dir / "loop")
    if not store.state_path.exists():
        if any(experiment.stage_directory.glob("*.json")):
            raise InputError(
                f"{experiment.stage_directory} contains results of a loop, but {store.state_path} "
                "is missing. Delete that directory too, or use another --work-dir."
            )
        SignLoop.create(config, store.directory, device=device).close()
    splits = read_splits(config, experiment.dataset, experiment.prototypes)
    sample_sets = [*splits, experiment.test_sets[CLEAN]]
    check_same_experiment(
        experiment.stage_directory / "data.json",
        load_sign_config(SignStore.read_directory(store.directory).settings),
        config,
        compute_data_fingerprint(experiment.prototypes, sample_sets),
    )
    return SignLoop(store.directory, device=device)


def _run_stages(
    experiment: Experiment, *, sequence: bool, table: bool, one_shot: bool
) -> dict[str, StageResult]:
    """Return the results of the requested stages and of those that have finished earlier."""
    run_stage, has_stage = experiment.run_stage, experiment.has_stage
    results = dict(before=run_stage("before", experiment.evaluate_round, 0))
    results["rounds"] = {
        name: run_stage(f"round_{index}", experiment.run_round, name, index)
        for index, name in enumerate(experiment.degradations, 1)
        if index == 1 or sequence or has_stage(f"round_{index}")
    }
    results["baselines"] = {
        name: run_stage(_append_checksum(name, stylizer), experiment.run_baseline, name, stylizer)
        for name, stylizer in experiment.config.experiment.baselines.items()
    }
    if table or has_stage("table_stylised"):
        results["table"] = {
            name: run_stage(f"table_{name}", experiment.train_from_scratch, f"table_{name}", ratio)
            for name, ratio in _TABLE_CLEAN_RATIOS.items()
        }
    stage = _append_checksum("one_shot", experiment.config.experiment.one_shot)
    if one_shot or has_stage(stage):
        inputs = experiment.loop, experiment.test_sets[CLEAN], experiment.log_directory / "one_shot"
        results["one_shot"] = run_stage(
            stage, evaluate_one_shot, experiment.config.experiment.one_shot, *inputs
        )
    return results


def _append_checksum(name: str, settings: object) -> str:
    """Return a stage name that changes with the stage's ``settings``."""
    return f"{name}_{zlib.crc32(json.dumps(settings, sort_keys=True).encode()):08x}"
