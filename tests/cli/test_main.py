import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from support import (
    ROOT,
    read_report_json,
    run_python,
)

from advstyle_cli import main
from mmseg_advstyle import __version__

ENTRY_POINT = "import advstyle_cli; raise SystemExit(advstyle_cli.main())"


def test_main_reports_a_loader_worker_error_without_a_traceback(config, capsys):
    shutil.copytree(config.parent / "noon", "noon")
    Path("noon/images/00003.png").write_bytes(Path("noon/images/00003.png").read_bytes()[:200])
    options = ["train_dataloader.dataset.data_root=noon", "train_dataloader.num_workers=1"]
    assert main(["train", str(config), "--cfg-options", *options]) == 1
    error = capsys.readouterr().err
    assert (
        "advstyle: error: Cannot read noon/images/00003.png" in error and "Traceback" not in error
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--cfg-options", "model.augmenter.gama=3"], "gama"),
        (["--cfg-options", "model.augmenter.type=AdvStlye"], "AdvStlye"),
        (["--cfg-options", "model.auxiliary_head.channels=3"], "auxiliary_head"),
        (["--cfg-options", "val_dataloader.batchsize=3"], "batchsize"),
        (["--cfg-options", "optim_wrapper.optimizer.rate=3"], "rate"),
        (["--targets", "fgo"], "fgo"),
        (["--work-dir", "file/w"], "file/w"),
    ],
)
def test_main_names_an_invalid_argument(config, capsys, arguments, expected):
    Path("file").touch()
    assert main(["train", str(config), *arguments]) == 1
    assert expected in capsys.readouterr().err.partition("advstyle: error:")[2]


def run_tool(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        runpy.run_path(str(ROOT / "tools" / name), run_name="__main__")
    return exit_info.value.code


def run_without_dependencies(*arguments):
    """Run Python from the checkout with `-S`, which hides every installed package."""
    return run_python("-S", *arguments, env=os.environ | {"PYTHONPATH": str(ROOT)})


def test_tools_accept_the_flags_of_their_commands(config, monkeypatch):
    flags = ["--no-validate", "--amp", "--seed", 5, "--cfg-options", "train_cfg.max_iters=2"]
    assert run_tool(monkeypatch, "train.py", "--local-rank=0", config, *flags) == 0
    assert not Path("work_dirs/tiny/report.json").exists()
    flags = ["--targets", "night,fog", "--tta", "--show-dir", "shown"]
    assert run_tool(monkeypatch, "test.py", config, "work_dirs/tiny/iter_2.pth", *flags) == 0
    report = read_report_json("work_dirs/tiny")
    assert list(report["targets"]) == ["night", "fog"]
    assert (report["seed"], report["protocol"]["tta"]) == (5, True)
    assert len(list(Path("shown").rglob("*.png"))) == 4


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["--help"], 0, "import-robustnet"),
        (["--version"], 0, __version__),
        (
            ["train", "small/advstlye.py"],
            1,
            "advstyle.py, advstyle_economy.py",
        ),
        (["test", "small/advstyle.py", "missing.pth"], 1, "no checkpoint at missing.pth"),
        (["infer", "small/advstyle.py", "weights.pth", "missing"], 1, "directory at missing"),
        (["init", ".", "missing"], 1, "directory at missing"),
        (["compare", "missing"], 1, "directory at missing"),
        (["sweep", "small/baseline.py", "a.b=1", "small/missing.py"], 1, "no config small/missing"),
        (["train", "small/advstyle.py", "--work-dir", "weights.pth/w"], 1, "not a directory"),
        (["train", "small/advstyle.py", "--cfg-options", "a", "=1"], 1, "KEY=VALUE"),
        (["train", "small/advstyle.py", "--seed", "-1"], 2, "got -1"),
        (["infer", ".", "weights.pth"], 1, ". is a directory"),
        (["infer", "weights.pth", ".", "--outputs", "mask"], 2, "not 'mask'"),
        (["export", "weights.pth", "--min-agreement", "75"], 2, "[0, 1], got 75"),
        (["export", "weights.pth", "--no-onnx", "--size", "8x8"], 1, "--size applies to"),
        (["init", ".", "--out", "weights.pth"], 1, "must be a new file"),
        (["init", ".", "--val-ratio", "20"], 2, "[0, 0.5], got 20"),
        (["init", ".", "--value-range", "4095"], 2, "LOW < HIGH"),
        (["init", ".", "--weights", "3,1"], 1, "each of the 1 source"),
        (["init", ".", "--classify", "--recipe", "best"], 1, "excludes --classify"),
    ],
)
def test_main_exits_without_importing_the_package(arguments, status, expected):
    Path("weights.pth").touch()
    result = run_without_dependencies("-c", ENTRY_POINT, *arguments)
    assert result.returncode == status
    assert expected in result.stdout + result.stderr


@pytest.mark.parametrize("launcher", [("-c", ENTRY_POINT), ("-m", "mmseg_advstyle")])
def test_main_reports_missing_dependencies_without_a_traceback(launcher):
    result = run_without_dependencies(*launcher, "demo")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "pip install" in result.stderr and "onedl-mmsegmentation" in result.stderr


def test_main_raises_a_type_error_from_outside_a_config_build(config, monkeypatch):
    monkeypatch.setattr("mmengine.runner.Runner.train", lambda runner: runner.call_hook(a=1))
    monkeypatch.setattr("mmengine.runner.Runner.call_hook", lambda runner: None)
    with pytest.raises(TypeError, match="unexpected keyword argument"):
        main(["train", str(config)])
