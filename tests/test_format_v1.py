"""Files that the first release wrote still open, resume, compare and roll back."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from format_support import V1_DIRECTORY, copy_v1_files, get_config_path
from support import read_report_json, read_weights

from mmseg_advstyle import apis
from mmseg_advstyle.core.renames import migrate_settings
from mmseg_advstyle.core.run_record import RunRecord
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.reports.html import write_comparison_page
from mmseg_advstyle.reports.schema import collect_warnings, read_report
from mmseg_advstyle.segmentation.datasets import cache
from mmseg_advstyle.segmentation.datasets.folder import SegFolder
from mmseg_advstyle.segmentation.datasets.synthetic import CLASSES

TASKS = ["segmentation", "classification"]


@pytest.fixture(autouse=True)
def v1_files(isolated):
    copy_v1_files()


@pytest.mark.parametrize("run", [*TASKS, "dinov2"])
def test_v1_checkpoint_predicts_stored_logits(run):
    # Shipped configs enable antialiasing; the checkpoint must override them.
    options = {"model.backbone.antialias": True} if run == "dinov2" else None
    model = apis.load_model(
        get_config_path(run), f"{run}/iter_4.pth", device="cpu", options=options
    )
    expected = torch.load(f"{run}/expected.pth", weights_only=True)
    with torch.no_grad():
        logits = model(expected["inputs"].float())
    torch.testing.assert_close(logits, expected["logits"], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("run", TASKS)
def test_v1_run_resumes_to_stored_weights(run):
    Path(run, "iter_4.pth").unlink()
    apis.train(get_config_path(run), work_dir=run, resume=True)
    expected = read_weights(V1_DIRECTORY / run / "iter_4.pth")
    # Another processor or PyTorch release rounds differently.
    torch.testing.assert_close(read_weights(f"{run}/iter_4.pth"), expected, rtol=0.01, atol=2e-3)
    history = json.loads(Path(run, "history.json").read_text())["validations"]
    assert [entry["iteration"] for entry in history] == [2, 4]
    stored_settings = read_report_json(V1_DIRECTORY / run)["training"]["settings"]
    assert read_report_json(run)["training"]["settings"] == migrate_settings(stored_settings)


def test_v1_run_rejects_changed_setting():
    options = {"model.augmenter.gamma": 5, "train_cfg.max_iters": 6}
    with pytest.raises(InputError, match=r"data:\n  model.augmenter.gamma: was 3.0, is 5\nRestore"):
        apis.train(
            get_config_path("segmentation"), work_dir="segmentation", resume=True, options=options
        )


def test_v1_run_with_unrecorded_hook_resumes_and_records_it():
    apis.train(get_config_path("shade"), work_dir="shade", resume=True, validate=False)
    record = RunRecord.from_checkpoint(torch.load("shade/iter_4.pth", weights_only=True))
    assert record.settings["default_hooks.style_basis.epochs"] == 1
    assert (record.is_partial, record.sample_count) == (False, 4)


@pytest.mark.parametrize("run", TASKS)
def test_v1_report_shares_row_with_new_run(run):
    apis.train(get_config_path(run), work_dir="new", seed=1)
    comparison = apis.compare_runs([run, "new"])
    (row,) = comparison.rows
    key = comparison.score_keys[-1]
    scores = [read_report_json(directory)["scores"][key] for directory in (run, "new")]
    assert row.aggregate_score(key)[0] == pytest.approx(sum(scores) / 2)
    assert comparison.notes == []


@pytest.mark.parametrize("run", TASKS)
def test_v1_history_and_examples_open(run):
    comparison = apis.compare_runs([run], select="best")
    history = json.loads(Path(run, "history.json").read_text())["validations"]
    key = comparison.score_keys[0]
    assert comparison.rows[0].aggregate_score(key)[0] == max(
        entry["scores"][key] for entry in history
    )
    write_comparison_page(apis.compare_runs([run]), Path("page.html"))
    assert "data:image/" in Path("page.html").read_text()


def test_v1_report_names_early_stopping_and_source_as_target():
    report = read_report_json("segmentation")
    hook = {"custom_hooks.0.type": "EarlyStoppingHook", "custom_hooks.0.monitor": "fog/mIoU"}
    report["training"]["settings"] |= hook
    report["targets"]["fog"] |= report["training"]["sources"]["noon"]
    Path("report.json").write_text(json.dumps(report))
    assert collect_warnings(read_report(".")) == [
        "fog is a source too, so its score counts training images.",
        "Checkpoint: early stopping on fog/mIoU, which has seen the targets.",
    ]


@pytest.mark.parametrize("task", TASKS)
def test_v1_init_config_trains(task):
    path = Path(f"init/{task}.py")
    path.write_text(path.read_text().replace("/tmp/format_v1/", ""))
    stored_model = apis.load_config(get_config_path(task)).model
    options = {
        "model": {key: stored_model[key] for key in ("backbone", "channels_last", "precision")},
        "train_cfg.max_iters": 1,
        "train_dataloader.num_workers": 0,
        "val_dataloader.num_workers": 0,
    }
    if task == "segmentation":
        options |= {"model.decode_head.in_channels": (2, 16), "model.auxiliary_head.in_channels": 8}
    else:
        options |= {"model.head.in_channels": 16, "train_dataloader.batch_size": 2}
        for role in ("train", "val"):
            options[f"{role}_dataloader.dataset.pipeline.1.scale"] = 16
    apis.train(path, work_dir="new", options=options)
    assert read_report_json("new")["scores"].keys() == read_report_json(task)["scores"].keys()


def test_v1_cache_entry_is_reused(monkeypatch):
    signatures = json.loads(Path("cache/signatures.json").read_text())
    monkeypatch.setattr(cache, "get_file_signature", lambda path: tuple(signatures[path]))
    inodes = {path: path.stat().st_ino for path in Path("cache").rglob("*.npy")}
    pipeline = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
    sample = SegFolder("scenes/noon", classes=CLASSES, cache_dir="cache", pipeline=pipeline)[0]
    assert {path: path.stat().st_ino for path in Path("cache").rglob("*.npy")} == inodes
    image_path, label_path = sorted(inodes)
    np.testing.assert_array_equal(sample["img"], np.load(image_path))
    np.testing.assert_array_equal(sample["gt_seg_map"], np.load(label_path))
