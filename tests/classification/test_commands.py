"""The commands on custom class directories, from `init` to `infer`."""

import csv
import runpy
import shutil
import sys
from pathlib import Path

import mmpretrain
import pytest
from classification_support import load_small_config, write_class_directories
from support import read_report_json

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.errors import InputError

CLASSES = ["=ant", "bee", "<cat>"]
TINY_CONFIG_OVERRIDES = """
model.update(
    precision="fp32",
    # PyTorch corrupts its heap in a strided 1x1 convolution of 4 channels, in fp32 channels-last.
    backbone=dict(init_cfg=None, base_channels=4, stem_channels=4, strides=(1, 1, 2, 2)),
    data_preprocessor=dict(hue=0.0, grayscale_prob=0.0, jitter_strength=0.0),
)
model["head"]["in_channels"] = 32
train_dataloader["batch_size"] = 9
train_cfg = dict(max_iters=30)
optim_wrapper = dict(optimizer=dict(lr=0.03))
pipeline = [dict(type="Resize", scale=16), dict(type="PackInputs")]
train_dataloader["dataset"]["pipeline"] = val_dataloader["dataset"]["pipeline"] = pipeline
"""


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory):
    """Create a directory with two domains, a config that `init` wrote, and a run."""
    root = tmp_path_factory.mktemp("project")
    write_class_directories(root / "lab", CLASSES, 6)
    write_class_directories(root / "field", CLASSES, 2, size=20)
    shutil.rmtree(root / "field/=ant")
    (root / "field/bee").rename(root / "field/Bee")
    paths = [str(root / name) for name in ("lab", "field", "my.py")]
    assert main(["init", "--classify", *paths[:2], "--out", paths[2]]) == 0
    with open(paths[2], "a") as file:
        file.write(TINY_CONFIG_OVERRIDES)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mmengine.config.Config.pretty_text", property(lambda cfg: "pass"))
        apis.train(root / "my.py", work_dir=root / "run")
    return root


def test_train_learns_the_classes_and_escapes_their_names(project_directory):
    report = read_report_json(project_directory / "run")
    assert report["scores"] == {"field/accuracy": 100, "mean/accuracy": 100}
    assert report["targets"]["field"]["class_accuracy"] == {"<cat>": 100, "=ant": None, "bee": 100}
    report_html = (project_directory / "run/report.html").read_text()
    assert (
        "<td>&lt;cat&gt;</td>" in report_html
        and "<cat>" not in report_html
        and "IoU" not in report_html
    )


def test_infer_reports_an_invalid_file_and_classifies_the_others(project_directory, capsys):
    shutil.copytree(project_directory / "lab", "in")
    Path("in/bee/pic_000.png").write_text("no image")
    assert (
        main(
            [
                "infer",
                str(project_directory / "my.py"),
                str(project_directory / "run/iter_30.pth"),
                "in",
                "--out",
                "o",
            ]
        )
        == 1
    )
    assert "in/bee/pic_000.png" in capsys.readouterr().err
    rows = list(csv.DictReader(Path("o/predictions.csv").read_text().splitlines()))
    assert len(rows) == 17 and all(row["image"].startswith(row["prediction"]) for row in rows)
    assert "'=ant" in {
        row["prediction"] for row in rows
    }  # a spreadsheet must not evaluate it as a formula


def test_check_data_lists_every_invalid_file(project_directory):
    shutil.copytree(project_directory / "field", "field")
    for file in Path("field/Bee").iterdir():
        file.write_bytes(file.read_bytes()[:60])
    options = {
        f"{split}_dataloader.dataset.domains.field.data_root": "field" for split in ("val", "test")
    }
    result = apis.check_data(
        project_directory / "my.py", options=options | {"model.head.num_classes": 4}
    )
    assert sum("field/Bee/pic_00" in problem for problem in result.problems) == 2
    assert "Set model.head.num_classes=3." in result.problems[0]
    assert result.frequencies["field (target)"] == {"<cat>": 50, "=ant": 0, "bee": 50}
    assert result.notes == ["field (target) has no image of =ant."] and result.overlay_file.exists()


def test_test_rejects_other_classes_than_those_of_the_checkpoint(
    project_directory, quick_config_text
):
    options = {"test_dataloader.dataset.domains.field.classes": CLASSES}
    with pytest.raises(InputError, match="The model learns the classes"):
        apis.test(
            project_directory / "my.py", project_directory / "run/iter_30.pth", options=options
        )


def test_test_supports_tta_and_visualization(project_directory, quick_config_text):
    config, checkpoint = project_directory / "my.py", project_directory / "run/iter_30.pth"
    assert apis.test(config, checkpoint, tta=True, show_dir="shown")["mean/accuracy"] == 100
    assert len(list(Path("shown").rglob("field_*.png"))) == 4
    assert apis.preview(apis.load_model(config, checkpoint), "p.png", image_count=1).exists()


@pytest.mark.parametrize("command", ["audit", "covariances", "export", "import-robustnet"])
def test_segmentation_commands_reject_a_classifier(command, project_directory, capsys):
    arguments = [
        str(project_directory / "my.py"),
        str(project_directory / "run/iter_30.pth"),
        *["o.pth"] * ("-" in command),
    ]
    assert main([command, *arguments]) == 1
    assert f"`{command}` does not support the classification config" in capsys.readouterr().err


def test_mmpretrain_tools_train_and_test_a_shipped_config(pacs, monkeypatch, quick_config_text):
    load_small_config("pacs_advstyle", pacs).dump("tiny.json")
    tools = Path(mmpretrain.__file__).parent / ".mim/tools"
    for tool, *arguments in (("train",), ("test", "train/iter_6.pth")):
        monkeypatch.setattr(sys, "argv", [tool, "tiny.json", *arguments, "--work-dir", tool])
        runpy.run_path(str(tools / f"{tool}.py"), run_name="__main__")
    assert read_report_json("test")["scores"] == read_report_json("train")["scores"]


def test_train_repeats_source_selection_from_the_saved_config(project_directory):
    write_class_directories(Path("lab"), CLASSES, 10)
    options = {"train_cfg.max_iters": 2, "train_dataloader.dataset.domains.lab.data_root": "lab"}
    apis.train(project_directory / "my.py", work_dir="first", select="source", options=options)
    apis.train("first/my.py", work_dir="second")
    first_report, second_report = read_report_json("first"), read_report_json("second")
    assert list(second_report["targets"]) == ["field"]
    assert (second_report["scores"], second_report["protocol"]) == (
        first_report["scores"],
        first_report["protocol"],
    )
