"""The rules of docs/outputs.md, as the commands apply them."""

import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from file_limits import limit_file_size
from mmengine.config import Config
from support import make_random_image, read_report_json

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.core.locks import lock_directory
from mmseg_advstyle.engine.runner import open_runner
from mmseg_advstyle.errors import InputError, LockError, WriteError

FOG_DOMAIN_KEY = "test_dataloader.dataset.domains.fog"


def run_training(config, options=(), **arguments):
    options = {"train_cfg.max_iters": 1, **dict(options)}
    return apis.train(config, **{"work_dir": "w", "validate": False, **arguments}, options=options)


def evaluate_fog(config, run, **arguments):
    return apis.test(
        config, run / "iter_8.pth", **{"work_dir": "t", "targets": ["fog"], **arguments}
    )


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def test_test_keeps_the_saved_config_and_archives_the_report(config, run, capsys):
    shutil.copytree(run, "w")
    evaluate_fog(config, Path("w"), work_dir="w")
    assert Path("w/tiny.py").read_bytes() == (run / "tiny.py").read_bytes()
    assert list(read_report_json("w")["targets"]) == ["fog"]
    (archive,) = Path("w/previous").iterdir()
    assert read_report_json(archive) == read_report_json(run)
    assert f"report.json to {archive.absolute()}" in capsys.readouterr().err


def test_train_keeps_a_config_in_the_work_directory(config):
    Path("w").mkdir()
    shutil.copy(config, "w/tiny.py")
    for source in ("w/tiny.py", config):  # as the input, and as another file of that name
        runner = run_training(source, seed=5)
        assert Path("w/tiny.py").read_bytes() == config.read_bytes()
        assert Config.fromfile(f"{runner.log_dir}/vis_data/config.py").randomness.seed == 5


def test_train_archives_the_saved_config_and_saves_no_resumed_weights(config):
    run_training(config, seed=1)
    run_training(config, seed=2)
    (archive,) = Path("w/previous").iterdir()
    assert (archive / "iter_1.pth").exists()
    assert Config.fromfile(archive / "tiny.py").randomness.seed == 1
    expected = Path("w/tiny.py").read_bytes()
    with pytest.raises(InputError, match="gamma"):
        run_training(config, {"model.augmenter.gamma": 77}, seed=2, resume=True)
    assert Path("w/tiny.py").read_bytes() == expected
    run_training(config, {"train_cfg.max_iters": 2}, seed=2, resume=True)
    saved = Config.fromfile("w/tiny.py")
    assert (saved.train_cfg.max_iters, saved.resume, saved.load_from) == (2, False, None)


def test_train_archives_an_earlier_run_without_a_checkpoint_hook(config, run):
    shutil.copytree(run, "w")
    run_training(config, {"default_hooks.checkpoint": None})
    assert not list(Path("w").glob("*.pth"))
    assert len(list(Path("w/previous").glob("*/iter_8.pth"))) == 1


def test_train_ignores_the_weights_that_an_earlier_release_tested(config, run):
    shutil.copytree(run, "old")
    options = {"load_from": "safe://old/iter_8.pth", "launcher": "none"}
    apis.load_config(config, options).dump("old/tiny.py")
    assert run_training("old/tiny.py").cfg.load_from is None


def test_train_saves_any_name_in_the_config(config):
    name, classes = "it's\\ {{$HOME:x}}", ["a'b", 'c"', "d\n", "{{fileDirname}}", "class", "e\\"]
    shutil.copytree(config.parent / "fog", name)
    cfg = apis.load_config(config)
    cfg.train_dataloader.dataset.classes = classes
    fog = cfg.val_dataloader.dataset.domains.fog
    cfg.val_dataloader.dataset.domains = {name: dict(fog, data_root=name, classes=classes)}
    run_training(cfg, validate=True)
    assert Config.fromfile("w/tiny.py").val_dataloader == cfg.val_dataloader


@pytest.mark.parametrize("name", ["report.json", "report.html", "history.json"])
def test_train_rejects_a_user_file_with_the_name_of_a_report(config, name):
    Path("w").mkdir()
    Path("w", name).write_text("{}")
    with pytest.raises(InputError, match=name):
        run_training(config)
    assert Path("w", name).read_text() == "{}"


def test_train_rejects_a_work_directory_among_its_images(config):
    shutil.copytree(config.parent / "noon", "noon")
    options = {"train_dataloader.dataset.data_root": "noon"}
    with pytest.raises(InputError, match="overlaps the input noon/images"):
        run_training(config, options, work_dir="noon/images/w")


def test_train_and_test_reject_a_locked_work_directory(config, run):
    with lock_directory("w"), ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(run_training, config).exception(), LockError)
        assert isinstance(
            pool.submit(evaluate_fog, config, run, work_dir="w").exception(), LockError
        )
    assert not any(Path("w").iterdir())


@pytest.mark.parametrize(
    "arguments", [dict(out="."), dict(out="fog/labels"), dict(show_dir="fog/images")]
)
def test_test_writes_nothing_into_its_data(config, run, arguments):
    shutil.copytree(config.parent / "fog", "fog")
    expected = read_files("fog")
    with pytest.raises(InputError, match="overlaps the input"):
        evaluate_fog(config, run, options={f"{FOG_DOMAIN_KEY}.data_root": "fog"}, **arguments)
    assert read_files("fog") == expected


def test_test_archives_earlier_predictions(config, run):
    for target in ("night", "fog"):
        evaluate_fog(config, run, targets=[target], out="out", show_dir="shown")
    assert sorted(path.name for path in Path("out").iterdir()) == ["fog", "previous"]
    assert len(list(Path("out/previous").glob("*/night/*.png"))) == 3
    assert {path.name[:3] for path in Path("shown/vis_data/vis_image").glob("*.png")} == {"fog"}


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (
            lambda runner: runner.visualizer.add_image("noise", make_random_image(64, 64)),
            "noise_0.png",
        ),
        (lambda runner: runner.visualizer.add_scalar("a" * 200, 1), "scalars.json"),
        (lambda runner: Path("w/library.txt").write_text("a" * 200), "the logs in w"),
        (lambda runner: runner.logger.info("text"), ".log"),
    ],
    ids=["image", "scalar", "library", "log"],
)
def test_open_runner_reports_a_failed_write(config, write, expected):
    cfg = apis.load_config(config, {"work_dir": "w"})
    with pytest.raises(WriteError, match=f"{expected}: File too large"), open_runner(cfg) as runner:
        runner.logger.handlers[0].setLevel(logging.ERROR)  # pytest captures stdout in a file
        with limit_file_size(100):
            write(runner)
    assert not list(Path("w").rglob("noise*"))


@pytest.mark.parametrize(
    ("draw", "name"),
    [
        (lambda model: apis.preview(model, "out/a.png", image_count=1, gammas=[1]), "a.png"),
        (lambda model: apis.plot_styles(model, "out/a.png", image_count=2), "a.png"),
        (lambda model: apis.audit(model, "out", image_count=1, strengths=[0.1]), "audit.json"),
    ],
)
def test_plots_reject_a_user_file_and_archive_earlier_outputs(config, run, draw, name):
    model = apis.load_model(config, run / "iter_8.pth", device="cpu")
    Path("out").mkdir()
    Path("out", name).write_text("user content")
    with pytest.raises(InputError, match="did not"):
        draw(model)
    Path("out", name).unlink()
    draw(model)
    expected = Path("out", name).read_bytes()
    draw(model)
    assert next(Path("out/previous").glob(f"*/{name}")).read_bytes() == expected


def test_compare_rejects_an_edited_table(run, capsys):
    command = ["compare", str(run), "--out", "paper"]
    assert main(command) == main(command) == 0
    Path("paper/table.tex").write_text("edited")
    assert main(command) == 1
    assert "paper/table.tex" in capsys.readouterr().err
    assert Path("paper/table.tex").read_text() == "edited"


@pytest.mark.parametrize(
    "write_output",
    [
        lambda model: apis.preview(model, "fog/images/a.png", image_count=1, gammas=[1]),
        lambda model: apis.audit(model, "fog/labels"),
        lambda model: apis.run_inference(model, "fog/images", "fog/labels/predicted"),
        lambda model: apis.export_weights(model, "fog/images/weights.pth"),
    ],
    ids=["preview", "audit", "infer", "export"],
)
def test_model_commands_write_nothing_into_a_target(config, run, write_output):
    shutil.copytree(config.parent / "fog", "fog")
    expected = read_files("fog")
    model = apis.load_model(
        config, run / "iter_8.pth", options={f"{FOG_DOMAIN_KEY}.data_root": "fog"}
    )
    with pytest.raises(InputError, match="overlaps the input fog/"):
        write_output(model)
    assert read_files("fog") == expected
