import re
from pathlib import Path

import pytest
from mmengine.logging import print_log
from mmengine.utils.dl_utils import set_multi_processing

from mmseg_advstyle import apis
from mmseg_advstyle.engine.console import hide_info_lines
from mmseg_advstyle.errors import InputError


def test_train_prints_a_summary_and_progress_and_logs_the_rest(config, capsys, monkeypatch):
    monkeypatch.setattr("mmseg_advstyle.core.progress._LINE_INTERVAL_SECONDS", 0)
    options = {"train_cfg.max_iters": 2, "train_cfg.val_interval": 1}
    apis.train(config, work_dir="w", targets=["fog"], logger="tensorboard", options=options)
    stdout, stderr = capsys.readouterr()
    for line in ("Sources  noon (7)", "Targets  fog (1)", "2 iterations of 2 images, seed 304"):
        assert line in stdout
    assert "Iteration 1: fog/mIoU" in stdout and stdout.count("| mIoU") == 1
    assert "warning: The total batch is 2" in stderr and stderr.count("warning") == 1
    assert re.search(r"^training: 1/2, [\d:]+ elapsed, [\d:]+ left$", stderr, re.MULTILINE)
    assert "\r" not in stderr and "\x1b" not in stderr
    log = next(Path("w").glob("*/*.log")).read_text()
    for text in ("train_dataloader = ", "PyTorch: ", "Saving checkpoint"):
        assert text in log and text not in stdout + stderr
    assert list(Path("w").glob("*/vis_data/events.out.tfevents.*"))
    with hide_info_lines():
        print_log("hidden", "current")
    print_log("shown", "current")
    assert re.findall("hidden|shown", capsys.readouterr().out) == ["shown"]


def test_hide_info_lines_ignores_the_replaced_start_method(monkeypatch, recwarn):
    monkeypatch.setattr("torch.multiprocessing.set_start_method", lambda *_, **__: None)
    monkeypatch.setattr("torch.multiprocessing.get_start_method", lambda **_: "forkserver")
    monkeypatch.setattr("cv2.setNumThreads", lambda _: None)
    with hide_info_lines():
        set_multi_processing()
    assert not recwarn
    set_multi_processing()
    assert "start method" in str(recwarn.pop().message)


def test_test_needs_only_the_settings_of_its_loop(config, run, capsys):
    cfg = apis.load_config(config, {"val_cfg": None, "train_cfg": None})
    cfg.pop("test_cfg")
    apis.test(cfg, run / "iter_8.pth", work_dir="t", targets=["fog"])
    assert "| mIoU" in capsys.readouterr().out
    with pytest.raises(InputError, match="lacks train_cfg, which `train` needs"):
        apis.train(cfg)
    with pytest.raises(InputError, match="lacks test_dataloader"):
        apis.test(cfg, run / "iter_8.pth", options={"test_dataloader": None})
