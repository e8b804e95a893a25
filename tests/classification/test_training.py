"""End-to-end runs: schedules, sources, checkpoint rules and the report."""

import json
from pathlib import Path
from statistics import fmean

import pytest
import torch
from classification_support import load_small_config
from support import read_report_json

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.errors import InputError

pytestmark = pytest.mark.usefixtures("quick_config_text")


def test_pool_classifier_needs_its_files_to_resume(pacs):
    cfg = load_small_config("digits_ada", pacs)
    cfg.default_hooks.pop("pool", None)  # the method needs no hook in the config
    apis.train(cfg, work_dir="w", validate=False)
    paths = list(Path("w").glob("pool_*.pth"))
    assert sorted(len(torch.load(path)["labels"]) for path in paths) == [63, 126]
    paths[0].unlink()
    with pytest.raises(InputError, match=f"Resuming needs .*{paths[0].name}"):
        apis.train(cfg, work_dir="w", validate=False, resume=True)


def test_rsc_increases_its_batch_ratio_by_epoch(pacs):
    options = {"train_dataloader.batch_size": 25, "model.head.increment_epochs": 1}
    runner = apis.train(
        load_small_config("pacs_rsc", pacs, **options), work_dir="w", validate=False
    )
    assert runner.model.head.increment_count == 1  # the last iteration starts at 125 of 63 images


def test_train_each_source_aggregates_the_scores(pacs, capsys, monkeypatch):
    cfg = load_small_config(
        "pacs_erm", pacs, **{"train_cfg.max_iters": None, "train_cfg.epochs": 0.1}
    )
    Path("tiny.json").write_text(json.dumps(cfg.to_dict()))
    assert main(["train", "tiny.json", "--each-source", "--work-dir", "w"]) == 0
    domains = ["art_painting", "cartoon", "sketch", "photo"]
    scores = read_report_json("w")["scores"]
    for source in domains:
        report = read_report_json(f"w/{source}")
        assert list(report["training"]["sources"]) == [source]
        assert list(report["targets"]) == [name for name in domains if name != source]
        assert report["iteration"] == 2  # a tenth of 63 images, in batches of 4
        assert scores[f"{source}/accuracy"] == fmean(
            target["accuracy"] for target in report["targets"].values()
        )
    assert scores["mean/accuracy"] == fmean(scores[f"{name}/accuracy"] for name in domains)
    assert f"{scores['mean/accuracy']:.2f}" in capsys.readouterr().out.rpartition("| accuracy")[2]
    assert (
        apis.compare_runs(["w"]).rows[0].aggregate_score("sketch/accuracy")[0]
        == scores["sketch/accuracy"]
    )

    # The config's source is photo, yet a test never scores the checkpoint's source.
    scores = apis.test(cfg, "w/sketch/iter_2.pth", work_dir="t", out="t/out")
    assert scores == read_report_json("w/sketch")["scores"]
    assert Path("t/out/photo.csv").read_text().splitlines()[1].startswith("dog/pic_000.png,dog,")
    apis.test("tiny.json", "w/sketch/iter_2.pth", targets=["cartoon"])
    assert [path.name for path in Path("work_dirs").iterdir()] == ["tiny_sketch"]  # not photo's
    with pytest.raises(InputError, match="There is no source 'foto'"):
        apis.train(cfg, source="foto")


def test_train_selects_the_best_checkpoint_without_the_targets(pacs):
    options = {"train_cfg.validations": 3, "train_dataloader.dataset.shared.split": "all"}
    apis.train(load_small_config("pacs_erm", pacs, **options), work_dir="w", select="source")
    history = json.loads(Path("w/history.json").read_text())["validations"]
    assert [list(entry["scores"]) for entry in history] == [["photo/accuracy", "mean/accuracy"]] * 3
    report = read_report_json("w")
    assert (
        report["iteration"]
        == max(history, key=lambda validation: validation["scores"]["mean/accuracy"])["iteration"]
    )
    assert report["protocol"]["selection"] == "the best on the source's validation split"
    assert list(report["targets"]) == ["art_painting", "cartoon", "sketch"]
    assert report["training"]["sources"]["photo"]["found"] == 63  # the other 7 are held out


@pytest.mark.parametrize("hook", ["EMAHook", "mmengine.EMAHook"])
def test_tta_scores_the_averaged_weights(hook, pacs):
    plain = load_small_config("pacs_erm", pacs)
    averaged = apis.load_config(plain, {"custom_hooks": [dict(type=hook, momentum=0.5)]})
    apis.train(averaged, work_dir="w", validate=False)
    for name, cfg in dict(plain=plain, averaged=averaged).items():
        apis.test(cfg, "w/iter_6.pth", work_dir=name, targets=["sketch"], tta=True, out=name)
    assert Path("averaged/sketch.csv").read_text() == Path("plain/sketch.csv").read_text()


def test_learning_rate_decays_at_80_percent_of_the_run(pacs):
    runner = apis.train(
        load_small_config("pacs_erm", pacs, **{"train_cfg.max_iters": 10}),
        work_dir="w",
        validate=False,
    )
    learning_rates = runner.message_hub.get_scalar("train/lr").data[0]
    assert learning_rates.tolist() == pytest.approx([0.004] * 8 + [0.0004] * 2)
