import json
import pickle
import shutil
import signal
from pathlib import Path

import pytest
from classification_support import load_small_config
from support import assert_same_weights, read_report_json, read_weights

from advstyle_cli import main
from mmseg_advstyle.apis import load_config, train
from mmseg_advstyle.apis.sweeping import SweepRow, run_sweep
from mmseg_advstyle.core.processes import ProcessGroup
from mmseg_advstyle.errors import InputError

GAMMA_KEY = "model.augmenter.gamma"
RUN_DIRECTORY = Path("work_dirs/sweep/tiny/seed_304")


@pytest.fixture
def requests(run, monkeypatch):
    """Replace each process by a copy of ``run``'s report, and return the arguments received."""
    received = []

    def run_process(self, command, request, environment, handle_line):
        received.append(arguments := pickle.loads(request))
        cfg, directory = arguments["config"], arguments["work_dir"]
        if arguments["seed"] == 13:
            handle_line("error: The loss is not finite.")
            return 1
        report = read_report_json(run) | dict(seed=arguments["seed"])
        gamma = cfg.model.get("augmenter", {}).get("gamma")
        report["training"]["settings"][GAMMA_KEY] = gamma
        report["scores"] = dict.fromkeys(report["scores"], (gamma or 0) + arguments["seed"])
        (directory / "report.json").write_text(json.dumps(report))
        (directory / "iter_8.pth").touch()
        return 0

    monkeypatch.setattr(ProcessGroup, "run_process", run_process)
    return received


def test_sweep_tabulates_rows_and_survives_a_failed_run(config, requests, capsys):
    rows = [str(config), str(config), f"{GAMMA_KEY}=10.0", "seeds=2"]
    flags = ["--seeds", "0,13,1", "--names", "A", "B", "--baseline", "A", "--format", "csv"]
    assert main(["sweep", *rows, *flags]) == 1
    assert [request["seed"] for request in requests] == [0, 2, 13, 1]
    assert requests[1]["work_dir"] == Path(f"work_dirs/sweep/tiny,{GAMMA_KEY}=10.0/seed_2")
    output = capsys.readouterr()
    assert "A, seed 13 failed, and is left out: The loss is not finite." in output.err
    cells = [line.split(",") for line in output.out.splitlines()[-2:]]
    assert [(*row[:3], row[-2]) for row in cells] == [
        ("A", "2", "3.5000", "0.0000"),
        ("B", "1", "12.0000", "8.5000"),
    ]
    assert "13 has no report yet" in Path("work_dirs/sweep/table.md").read_text(encoding="utf-8")
    assert main(["sweep", *rows, *flags]) == 1
    assert [request["seed"] for request in requests[4:]] == [13]


def test_sweep_reuses_a_run_only_with_its_settings_and_data(config, requests):
    shutil.copytree(config.parent / "noon", "noon")
    cfg = load_config(config)
    moved = {"train_dataloader.dataset.data_root": "noon", "train_dataloader.num_workers": 3}
    run_sweep([cfg])
    run_sweep([cfg], options=moved)
    assert len(requests) == 1
    for key in (GAMMA_KEY, "train_cfg.max_iters"):
        with pytest.raises(InputError, match=rf"{key}: was .*, is 20"):
            run_sweep([cfg], seeds=[1, 0], options={key: 20})
    shutil.copy("noon/labels/00001.png", "noon/labels/00002.png")
    with pytest.raises(InputError, match="training data: was"):
        run_sweep([cfg], options=moved)
    assert len(requests) == 1

    run_sweep([cfg], targets=["fog"])
    with Path("work_dirs/sweep/tiny/seed_0/report.json").open("a") as file:
        file.write("\n")
    run_sweep([cfg], targets=["fog"])
    assert [request["targets"] for request in requests] == [None, ["fog"], ["fog"]]
    Path("work_dirs/sweep/tiny/seed_0/sweep.json").unlink()
    with pytest.raises(InputError, match="no sweep started"):
        run_sweep([cfg])


def test_sweep_rejects_invalid_rows_before_any_run(config, requests):
    cfg = load_config(config)
    for rows, arguments, message in [
        ([cfg, cfg], {}, "Two rows"),
        ([cfg], dict(baseline="erm"), "The rows are: tiny"),
        ([cfg], dict(seeds=[1, 1]), "distinct"),
        ([cfg, SweepRow(cfg, {"val_dataloader.dataset.select": ["fog"]})], {}, "different targets"),
        ([cfg], dict(options={"train_dataloader.dataset.data_root": "absent"}), "absent"),
    ]:
        with pytest.raises(InputError, match=message):
            run_sweep(rows, **arguments)
    assert not requests


def test_sweep_resumes_after_an_interrupt(config, run, monkeypatch):
    signals = []

    def interrupt(self, command, request, environment, handle_line):
        shutil.copy(run / "iter_4.pth", RUN_DIRECTORY)
        raise KeyboardInterrupt

    def train_in_thread(self, command, request, environment, handle_line):
        train(**pickle.loads(request))
        return 0

    monkeypatch.setattr(ProcessGroup, "send_signal", lambda self, number: signals.append(number))
    monkeypatch.setattr(ProcessGroup, "run_process", interrupt)
    assert main(["sweep", str(config), "--seeds", "304"]) == 130
    assert signals[0] == signal.SIGTERM
    monkeypatch.setattr(ProcessGroup, "run_process", train_in_thread)
    result = run_sweep([config], seeds=[304])
    assert result.comparison.first_report["scores"] == read_report_json(run)["scores"]
    assert_same_weights(*(read_weights(path / "iter_8.pth") for path in (RUN_DIRECTORY, run)))
    assert not (RUN_DIRECTORY / "previous").exists()


def test_sweep_merges_the_runs_of_each_source(pacs, requests):
    cfg = load_small_config("pacs_erm", pacs)
    for _ in range(2):
        result = run_sweep([cfg], seeds=[5], each_source=True)
    sources = ["art_painting", "cartoon", "sketch", "photo"]
    assert [request["source"] for request in requests] == sources
    assert list(result.comparison.first_report["targets"]) == sources
    assert not (requests[0]["work_dir"].parent / "previous").exists()
