import json
import runpy
import sys
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    ISW,
    TARGETS,
    assert_same_weights,
    read_report_json,
    read_weights,
    run_python,
    write_sample,
)

from mmseg_advstyle import apis
from mmseg_advstyle.core import formats
from mmseg_advstyle.errors import InputError

STOCK_TOOLS = Path(mmseg.__file__).parent / ".mim" / "tools"
FOG_DOMAIN_KEY = "dataloader.dataset.domains.fog"


def test_train_writes_the_report(run):
    report = read_report_json(run)
    assert list(report["scores"]) == [f"{name}/mIoU" for name in (*TARGETS, "mean")]
    assert [target["images"] for target in report["targets"].values()] == [1, 3, 3]
    assert np.sum(report["targets"]["fog"]["confusion"]) == 40 * 64
    assert list(report["targets"]["fog"]["iou"]) == report["classes"]
    assert (report["format_version"], report["seed"], report["iteration"]) == (
        formats.REPORT.version,
        304,
        8,
    )
    assert report["protocol"]["selection"] == "last"
    assert report["versions"]["torch"] in torch.__version__
    assert (report["training"]["total_batch"], report["training"]["recipe_batch"]) == (2, 8)
    log = next(run.glob("*/*.log")).read_text()
    for text in (
        "clean_ce",
        "adv_ce",
        "style_step",
        "total batch is 2, but the recipe's is 8",
        "| mIoU",
    ):
        assert text in log


def test_mmsegmentation_tools_reproduce_train_and_test(config, run, monkeypatch):
    process = run_python(STOCK_TOOLS / "train.py", config, "--work-dir", "train")
    assert process.returncode == 0, process.stderr
    assert_same_weights(read_weights("train/iter_8.pth"), read_weights(run / "iter_8.pth"))
    flags = ["--work-dir", "test", "--out", "masks"]
    monkeypatch.setattr(sys, "argv", ["test.py", str(config), "train/iter_8.pth", *flags])
    runpy.run_path(str(STOCK_TOOLS / "test.py"), run_name="__main__")
    assert read_report_json("test")["scores"] == read_report_json(run)["scores"]
    assert Image.open("masks/fog/00001.png").size == (64, 40)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({f"val_{FOG_DOMAIN_KEY}.data_root": "nowhere"}, r"(?s)fog: .*nowhere.*--no-validate"),
        (
            {f"val_{FOG_DOMAIN_KEY}.data_root": "invalid"},
            r"invalid/labels/a\.png .* unknown label id 9",
        ),
        ({f"val_{FOG_DOMAIN_KEY}.classes": list("abcdef")}, r"fog has \['a'"),
        ({"model.decode_head.num_classes": 19}, "head of 19 classes, but noon has 6"),
    ],
)
def test_train_rejects_invalid_data_before_the_first_iteration(
    config, options, message, monkeypatch
):
    write_sample(Path("invalid"), "a", np.full((4, 4), 9, np.uint8))
    monkeypatch.setattr("mmseg_advstyle.engine.loop.ResumableTrainLoop.run_iter", None)
    with pytest.raises(InputError, match=message):
        apis.train(config, work_dir="w", options=options)


@pytest.mark.parametrize("norm", ["ISW", "InstanceNorm", "SwitchableWhitening"])
def test_train_in_bf16_saves_fp32_weights(config, norm):
    hook = dict(type="ISWHook", warmup_iters=1, rounds=1, image_count=1)
    options = {"model.backbone.style_norm": dict(type=norm)}
    options = {**ISW, "default_hooks.isw": hook} if norm == "ISW" else options
    options |= {"model.precision": "bf16", "train_cfg.max_iters": 3}
    apis.train(config, work_dir="w", targets=["fog"], options=options)
    report = read_report_json("w")
    assert report["precision"] == report["training"]["precision"] == "bf16"
    assert {value.dtype for value in read_weights("w/iter_3.pth").values()} <= {
        torch.float32,
        torch.int64,
        torch.bool,
    }


def test_report_discloses_a_checkpoint_selected_on_a_target(config, monkeypatch):
    increasing_scores = iter(range(10))  # so that the last checkpoint is also saved as the best
    monkeypatch.setattr("mmseg_advstyle.engine.metric.fmean", lambda _: next(increasing_scores))
    options = {"default_hooks.checkpoint.save_best": "mean/mIoU", "train_cfg.val_interval": 3}
    apis.train(config, work_dir="w", targets=["fog"], options=options)
    history = json.loads(Path("w/history.json").read_text())["validations"]
    assert [entry["iteration"] for entry in history] == [3, 6, 8]
    assert Path("w/iter_6.pth").exists()  # saved for that validation
    for pattern, is_disclosed in (("best_*.pth", True), ("iter_8.pth", False)):
        apis.test(config, next(Path("w").glob(pattern)), work_dir="t", targets=["fog"])
        assert (
            "seen the targets" in read_report_json("t")["protocol"]["selection"]
        ) == is_disclosed


def test_train_separates_the_logs_of_runs_with_equal_timestamps(config, monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "20270101_000000")
    options = {"train_cfg.max_iters": 2}
    for name in ("a", "b"):
        runner = apis.train(config, work_dir=name, validate=False, options=options)
        assert len(runner.message_hub.get_scalar("train/lr").data[0]) == 2
        assert f"{name}/iter_2.pth" in next(Path(name).glob("*/*.log")).read_text()


def test_train_reads_pretrained_weights_only_if_load_from_can_omit_some(config, run):
    options = {
        "load_from": str(run / "iter_8.pth"),
        "model.backbone.init_cfg": dict(type="Pretrained", checkpoint="absent.pth", _delete_=True),
        "train_cfg.max_iters": 1,
    }
    apis.train(config, validate=False, options=options)
    with pytest.raises(InputError, match=r"absent\.pth"):
        apis.train(config, validate=False, replace_head=True, options=options)
