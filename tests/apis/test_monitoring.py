import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from advstyle_cli import main
from mmseg_advstyle.apis import load_model
from mmseg_advstyle.apis.adaptation import AdaptationResult
from mmseg_advstyle.apis.monitoring import monitor
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.monitoring import summary
from mmseg_advstyle.segmentation.monitoring.monitor import SegmentationMonitor

RATE = 0.25  # the source has seven images


@pytest.fixture(scope="module")
def model(config, run):
    return load_model(config, run / "iter_8.pth", device="cpu")


@pytest.fixture
def frames(config):
    """Copy the source images, and name them 8.png to 14.png."""
    Path("frames").mkdir()
    for index, path in enumerate(sorted((config.parent / "noon/images").iterdir()), 8):
        shutil.copy(path, f"frames/{index}.png")
    return Path("frames")


def test_monitor_command_prints_only_json_and_writes_the_page(config, run, frames, capsys):
    cv2.imwrite("frames/15.png", np.zeros((40, 64, 3), np.uint8))
    cv2.imwrite("frames/16.png", np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8))
    Path("frames/<b>.png").write_text("corrupt")
    arguments = ["monitor", config, run / "iter_8.pth", frames, "--out", "out", "--extract"]
    assert main([*map(str, arguments), "--false-alarm-rate", "0.25", "--label-count", "3"]) == 1

    output = capsys.readouterr()
    lines = [json.loads(line) for line in output.out.splitlines()]
    assert [line["frame"] for line in lines] == [f"frames/{i}.png" for i in range(8, 17)]
    assert [line["flagged"] and line["blank"] for line in lines] == [False] * 7 + [True] * 2
    assert "warning: " in output.err and "<b>.png" in output.err and "INFO" not in output.err
    content = json.loads(Path("out/monitor.json").read_text())
    assert content["flagged"] == sum(line["flagged"] for line in lines) <= 3
    ranked = sorted(lines[:7], key=lambda line: -line["score"])
    assert [item["frame"] for item in content["worst"]] == [line["frame"] for line in ranked]
    names = Path("out/to_label.txt").read_text().splitlines()
    assert len(names) == 3
    assert names[0] == max(lines[:7], key=lambda line: line["uncertainty"])["frame"]
    assert Path(f"out/to_label/1_{Path(names[0]).name}").read_bytes() == Path(names[0]).read_bytes()
    page = Path("out/report.html").read_text()
    assert "&lt;b&gt;.png" in page and "<b>" not in page and "optimistic" in page


def test_monitor_names_and_extracts_video_frames_and_merges_intervals(model, frames, monkeypatch):
    writer = cv2.VideoWriter("a.avi", cv2.VideoWriter.fourcc(*"MJPG"), 10, (64, 40))
    for index in (8, 8, 8, 9, 9):
        writer.write(cv2.imread(f"frames/{index}.png"))
    writer.release()
    monkeypatch.setattr(summary, "_MAX_INTERVAL_COUNT", 2)
    result = monitor(model, "a.avi", "out", false_alarm_rate=RATE, extract=True)
    timeline = [(item["first_frame"], item["frames"]) for item in result.to_json()["timeline"]]
    assert timeline == [("a.avi#0", 4), ("a.avi#4", 1)]
    indices = [int(name.removeprefix("a.avi#")) for name in result.list_frames_to_label()]
    assert sorted(index > 2 for index in indices) == [False, True]
    for rank, index in enumerate(indices, 1):
        expected = cv2.imread(f"frames/{8 + (index > 2)}.png")
        assert cv2.absdiff(cv2.imread(f"out/to_label/{rank}_a_{index}.png"), expected).mean() < 12


def test_monitor_reuses_a_calibration_only_for_its_model(model, config, run, frames, monkeypatch):
    threshold = monitor(model, frames, "out", false_alarm_rate=RATE).monitor.threshold
    with monkeypatch.context() as patch:
        patch.setattr("mmseg_advstyle.apis.Segmenter.predict_logits", None)
        assert SegmentationMonitor.from_model(model, RATE).threshold == threshold
    options = {"train_dataloader.dataset.data_root": "absent"}
    deployed = load_model(config, run / "iter_8.pth", options=options)
    with pytest.raises(InputError, match="give --calibration"):
        monitor(deployed, frames)
    arguments = dict(false_alarm_rate=RATE, calibration="out/calibration.json")
    assert monitor(deployed, frames, "out", **arguments).monitor.threshold == threshold
    with pytest.raises(InputError, match=r"monitor\.json is damaged.*Use the calibration\.json"):
        monitor(deployed, frames, calibration="out/monitor.json")
    next(deployed.parameters()).data += 1
    with pytest.raises(InputError, match="fitted for other weights"):
        monitor(deployed, frames, **arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "--false-alarm-rate=0.05 requires 19 validation images, got 7"),
        (dict(recipe="fda"), "no effect without --adapt"),
        (dict(output_directory="frames/out"), "overlaps the input"),
        (dict(output_directory="out", adapt=True, recipe="x"), "no recipe 'x'"),
    ],
)
def test_monitor_rejects_invalid_arguments(model, frames, arguments, message):
    with pytest.raises(InputError, match=message):
        monitor(model, frames, **arguments)


def test_monitor_follow_scores_a_file_once_it_is_complete(model, frames, monkeypatch):
    content, path, names = Path("frames/8.png").read_bytes(), Path("incoming/new.png"), []
    path.parent.mkdir()
    sizes = [100, 200, *[len(content)] * 3]

    def write_more(seconds):
        if not sizes:
            raise KeyboardInterrupt
        if (size := sizes.pop(0)) != (path.stat().st_size if path.exists() else 0):
            path.write_bytes(content[:size])

    monkeypatch.setattr(
        "mmseg_advstyle.data.streams.time", type("Clock", (), dict(sleep=write_more))
    )
    arguments = dict(false_alarm_rate=RATE, on_frame=lambda line: names.append(line["frame"]))
    result = monitor(model, "incoming", "out", follow=True, **arguments)
    assert (names, result.failure_count) == ([str(path)], 0)
    assert json.loads(Path("out/monitor.json").read_text())["frames"] == 1


def test_monitor_adapt_reuses_the_teacher_that_a_round_trained(config, run, frames, monkeypatch):
    teachers = []

    def reject(*_, teacher, work_dir, **settings):
        teachers.append(teacher)
        (work_dir / "teacher").mkdir(parents=True)
        for name in ("teacher.py", "iter_8.pth"):
            (work_dir / "teacher" / name).touch()
        return AdaptationResult(["It collapsed."], config, run, {}, {})

    monkeypatch.setattr("mmseg_advstyle.apis.monitoring_loop.adapt", reject)
    monkeypatch.setattr(
        "mmseg_advstyle.segmentation.monitoring.monitor.compute_threshold", lambda *_: -99.0
    )
    model = load_model(config, run / "iter_8.pth", options={"monitor.min_frames": 3})
    monitor(model, frames, "out", false_alarm_rate=RATE, adapt=True, recipe="distillation")
    assert teachers == [
        None,
        (Path("out/loop/teacher/teacher.py"), Path("out/loop/teacher/iter_8.pth")),
    ]


def test_monitor_adapt_commits_rounds_that_the_loop_commands_manage(
    config, run, frames, capsys, monkeypatch, quick_config_text
):
    monkeypatch.setattr(
        "mmseg_advstyle.segmentation.monitoring.monitor.compute_threshold", lambda *_: -99.0
    )
    options = ["monitor.min_frames=3", "model.augmenter=None", "adaptation.length=0.125"]
    options += [
        f"adaptation.acceptance.{x}" for x in ("min_class_diversity=0", "max_source_drop=1")
    ]

    def run_monitor(*indices, checkpoint=run / "iter_8.pth"):
        arguments = ["monitor", config, checkpoint, *(frames / f"{i}.png" for i in indices)]
        arguments += ["--out=out", "--adapt", "--false-alarm-rate=0.25", "--cfg-options", *options]
        status, output = main(list(map(str, arguments))), capsys.readouterr()
        return status, [json.loads(line)["round"] for line in output.out.splitlines()], output.err

    status, rounds, messages = run_monitor(8, 9, 10, 11)
    assert (status, rounds) == (0, [0, 0, 0, 1])
    assert "Round 1: adapted to 3 frames, accepted. Source mIoU" in messages
    assert "After frame 3: round 1 was accepted." in Path("out/report.html").read_text()

    # A restart continues with round 1 and its buffer. This rejection does not train.
    calls = []
    rejection = AdaptationResult(["It collapsed."], config, run, {}, {})
    monkeypatch.setattr(
        "mmseg_advstyle.apis.monitoring_loop.adapt", lambda *x, **_: calls.append(x) or rejection
    )
    assert run_monitor(12, 13, 14)[:2] == (0, [1, 1, 1])
    ((_, checkpoint, buffers),) = calls
    assert checkpoint == Path("out/loop/rounds/0001/model.pth")
    assert [path.parent.name for path in buffers] == ["0002", "0001"]
    assert "began with other weights" in run_monitor(8, checkpoint=checkpoint)[2]

    assert main(["prune", "out"]) == main(["status", "out"]) == main(["rollback", "out"]) == 0
    output = capsys.readouterr().out
    assert f"Deleted round 2. Round 1 is in use, as {checkpoint}." in output
    assert "rejected, pruned. It collapsed." in output and "contains 1 images." in output
    assert output.endswith("Round 0 is in use, as out/loop/rounds/0000/model.pth.\n")
