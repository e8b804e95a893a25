from pathlib import Path

from support import read_report_json

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.segmentation.datasets.synthetic import write_scenes


def test_demo_configs_differ_only_in_the_augmenter():
    baseline, advstyle = (
        apis.load_config(f"demo/{method}.py").to_dict() for method in ("baseline", "advstyle")
    )
    assert advstyle["model"].pop("augmenter") == dict(type="AdvStyle", gamma=30.0)
    assert baseline["model"].pop("augmenter", None) is None
    assert baseline == advstyle


def test_demo_seeds_and_prints_its_runs_and_discloses_its_tuning(capsys, monkeypatch):
    def write_few_scenes(directory, count, **options):
        count = 20 if directory.name == "validation" else 2  # the monitor's minimum
        write_scenes(directory, count, size=(40, 64), **options)

    monkeypatch.setattr(apis.demos, "write_scenes", write_few_scenes)
    assert main(["demo", "--work-dir", "d", "--iterations", "1", "--seed", "5"]) == 0
    assert read_report_json("d/baseline")["seed"] == read_report_json("d/advstyle")["seed"] == 5
    output = capsys.readouterr().out
    for method in ("baseline", "advstyle"):
        row = next(line for line in output.splitlines() if f"demo/{method} " in line)
        assert f"{read_report_json(f'd/{method}')['scores']['mean/mIoU']:.2f}" in row
    for text in (output, Path("d/report.html").read_text()):
        assert "settings were chosen for this demo" in text
    assert "of the frames are flagged" in text and "on 6 of the 6 frames" in text
    assert read_report_json("d/adapted")["seed"] == 5


def test_demo_rejects_a_data_directory_with_user_files():
    Path("data").mkdir()
    Path("data/notes.txt").touch()
    assert main(["demo", "--work-dir", "."]) == 1
    assert [path.name for path in Path("data").iterdir()] == ["notes.txt"]
