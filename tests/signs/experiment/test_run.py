import shutil
from pathlib import Path

import pytest
import torch

from advstyle_cli import main
from mmseg_advstyle.adaptation import SampleBuffer
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.reports.schema import read_report
from mmseg_advstyle.signs import SignLoop
from mmseg_advstyle.signs.config import load_sign_config
from mmseg_advstyle.signs.experiment import run, stages
from mmseg_advstyle.signs.experiment.run import run_experiment
from mmseg_advstyle.signs.experiment.tables import format_report
from mmseg_advstyle.signs.store import SignStore


@pytest.fixture(scope="module")
def experiment_config(sign_config, prototypes):
    options = {
        "retrain.iterations": 90,
        "stylizer.mask_train_iters": 60,
        "experiment.one_shot": dict(seen=prototypes.names[1:]),
        "experiment.note": "<b>synthetic</b>",
        "experiment.degradations.rust.symbol_cover": 0.5,
        "experiment.degradations.fading": dict(type="SignFading", severity=1.0, _delete_=True),
    }
    return load_sign_config(sign_config, options)


@pytest.fixture(scope="module")
def work_dir(experiment_config, tmp_path_factory):
    """The directory of a finished experiment. Tests must not modify it."""
    directory = tmp_path_factory.mktemp("experiment")
    run_experiment(experiment_config, directory, table=True, one_shot=True)
    return directory


def test_run_experiment_writes_the_report_and_its_page(work_dir):
    report = read_report(work_dir)
    scores, text = report["scores"], format_report(report)
    assert list(scores)[:4] == [
        f"{model}/{test}/f1" for model in ("before", "after") for test in ("clean", "degraded")
    ]
    assert 0 < scores["before/degraded/f1"] < scores["after/degraded/f1"] <= 1
    assert scores["after/degraded/f1"] > scores["clean_fine_tuning/degraded/f1"]
    assert "| 6      | stylized         | rust" in text and "unseen" in text
    page = (work_dir / "report.html").read_text()
    assert page.count("<img") == 9 * 12 + 1 and "&lt;b&gt;synthetic" in page


def test_compare_reads_the_report(work_dir, capsys):
    assert main(["compare", str(work_dir)]) == 0
    assert "after/degraded" in capsys.readouterr().out


def test_run_experiment_skips_finished_stages(experiment_config, work_dir, monkeypatch):
    monkeypatch.setattr(stages, "train_model", None)
    monkeypatch.setattr(run, "evaluate_one_shot", None)
    shutil.copytree(work_dir, "copy")
    Path("copy/stages/round_1.json").unlink()  # simulates termination after the round's commit
    assert run_experiment(experiment_config, "copy")["results"] == read_report(work_dir)["results"]
    with pytest.raises(InputError, match="another `seed`"):
        run_experiment(experiment_config, "copy", options=dict(seed=1))


def test_run_experiment_refuses_stages_without_their_loop(experiment_config, work_dir):
    shutil.copytree(work_dir, "copy", ignore=shutil.ignore_patterns("loop"))
    with pytest.raises(InputError, match=r"copy/loop/state\.json is missing"):
        run_experiment(experiment_config, "copy", options={"train.iterations": 2})
    assert read_report("copy") == read_report(work_dir)


def test_run_experiment_continues_the_sequence(experiment_config, work_dir):
    report = run_experiment(experiment_config, shutil.copytree(work_dir, "copy"), sequence=True)
    rounds = report["results"]["rounds"]
    assert list(rounds) == ["rust", "fading"] and rounds["fading"]["record"]["parent"] == 1
    assert report["scores"] == read_report(work_dir)["scores"]


def test_run_experiment_refuses_a_modified_loop(experiment_config, work_dir):
    with SignLoop(shutil.copytree(work_dir, "copy") + "/loop") as loop:
        loop.roll_back()
    with pytest.raises(InputError, match="changed outside the experiment"):
        run_experiment(experiment_config, "copy", sequence=True)


def test_run_experiment_buffers_only_the_stream_split(experiment_config, work_dir):
    store = SignStore(work_dir / "loop")
    splits = store.read_splits()
    assert sum(len(samples.tracks.unique()) for samples in splits) == 200
    assert len(torch.cat([samples.tracks for samples in splits]).unique()) == 200
    test_set = stages.Experiment(experiment_config, work_dir).test_sets["clean"]

    def get_corners(images):  # rust does not change the corners, so they identify the source
        return {bytes(image[:, :2, :2].flatten().tolist()) for image in images}

    buffered = get_corners(SampleBuffer(store.get_buffer_directory(1)))
    overlaps = [bool(buffered & get_corners(samples.images)) for samples in (*splits, test_set)]
    assert overlaps == [False, False, True, False]
