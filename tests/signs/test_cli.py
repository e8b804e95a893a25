import json
import os
from pathlib import Path

import pytest
from support import save_image

from advstyle_cli import main
from mmseg_advstyle.signs.datasets.images import to_array


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("trigger.style=5", "Unknown setting trigger.style"),
        ("trigger.styles=9999", "at most buffer.capacity=512, got 9999"),
        ("retrain.clean_share=50", "in [0, 1], got 50"),
        ("retrian.iterations=5", "Unknown setting retrian. Did you mean retrain?"),
        ("retrain.optimizer.lr=-1", "Invalid retrain.optimizer"),
        ("monitor.false_alarm_rate=0.001", "requires 999 validation images"),
        ("stylizer.step=5", "unexpected keyword argument 'step'"),
        ("model.size=32", "model.size cannot change"),
    ],
)
def test_watch_refuses_an_invalid_option_at_start(trained_directory, capsys, option, message):
    assert main(["signs", "watch", str(trained_directory), __file__, "--cfg-options", option]) == 1
    assert message in capsys.readouterr().err


def test_watch_adapts_and_continues_after_a_corrupt_file(loop_directory, rusty_samples, capsys):
    for index, image in enumerate(rusty_samples.images):
        save_image(Path(f"in/{index:02}.png"), to_array(image))
    Path("in/05.png").write_bytes(b"damaged")
    assert main(["signs", "watch", "loop", "in/06.png", "--no-adapt"]) == 0
    assert not (loop_directory / "rounds/0001").exists()
    expected = json.loads(capsys.readouterr().out)

    assert main(["signs", "watch", "loop", "in", "--cfg-options", "retrain.iterations=2"]) == 1
    stdout, stderr = capsys.readouterr()
    lines = list(map(json.loads, stdout.splitlines()))
    assert len(lines) == 40 and list(lines[6]) == list(expected)
    assert lines[6]["distance"] == pytest.approx(expected["distance"], rel=0.02)
    assert lines[5]["label"] == "unsure" and "05.png" in lines[5]["error"]
    assert "signs look unfamiliar" in stderr and "Round 1: adapted" in stderr

    assert main(["signs", "rollback", "loop"]) == main(["signs", "status", "loop"]) == 0
    assert "Round 0 is in use. The buffer contains 0" in capsys.readouterr().out


def test_watch_reports_a_memory_error_of_one_file(trained_directory, monkeypatch, capsys):
    def raise_memory_error(path):
        raise MemoryError

    monkeypatch.setattr("mmseg_advstyle.signs.datasets.images.read_rgb", raise_memory_error)
    Path("a.png").touch()
    assert main(["signs", "watch", str(trained_directory), "a.png", "--no-adapt"]) == 1
    assert "memory on a.png" in json.loads(capsys.readouterr().out)["error"]


def test_watch_continues_after_an_unlistable_directory(
    trained_directory, rusty_samples, monkeypatch, capsys
):
    def scan_directory(path, scandir=os.scandir):
        if str(path).endswith("lost+found"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    save_image(Path("in/z.png"), to_array(rusty_samples.images[0]))
    Path("in/lost+found").mkdir()
    monkeypatch.setattr(os, "scandir", scan_directory)
    assert main(["signs", "watch", str(trained_directory), "in", "--no-adapt"]) == 1
    stdout, stderr = capsys.readouterr()
    assert json.loads(stdout)["path"] == "in/z.png" and "lost+found" in stderr
