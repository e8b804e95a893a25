import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import make_random_image, save_image, write_sample

from advstyle_cli import main
from mmseg_advstyle.apis import check_data, generate_config
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.synthetic import CLASSES


def test_check_data_reports_frequencies_and_draws_overlays(config):
    result = check_data(config, "out")
    assert (result.problems, result.notes) == ([], [])
    label = np.asarray(Image.open(config.parent / "fog/labels/00001.png"))
    assert result.frequencies["fog (target)"]["sky"] == pytest.approx(100 * (label == 4).mean())
    assert len(result.frequencies) == 4 and Image.open(result.overlay_file).height > 4 * 40


def test_check_data_reads_the_source_validation_data(config):
    root = Path(shutil.copytree(config.parent / "fog", "held_out"))
    (root / "images/00001.png").write_text("")
    options = {"source_validation": dict(type="SegFolder", data_root="held_out", classes=CLASSES)}
    (problem,) = check_data(config, "out", targets=["fog"], options=options).problems
    assert "held_out/images/00001.png" in problem


def test_check_command_lists_all_problems(config, capsys):
    root = Path(shutil.copytree(config.parent / "noon", "noon"))
    (root / "images/00001.png").write_text("")
    save_image(root / "labels/00002.png", np.full((40, 64), 77, np.uint8))
    save_image(root / "images/00003.png", make_random_image())
    (root / "labels/00004.png").unlink()
    options = [
        "train_dataloader.dataset.data_root=noon",
        "val_dataloader.dataset.domains.fog.data_root=missing",
    ]
    assert main(["check", str(config), "--cfg-options", *options]) == 1
    stdout = capsys.readouterr().out
    for text in (
        "Cannot read noon/images/00001.png",
        "id 77",
        "is 12x8",
        "00004.png has no label",
        "missing/images",
    ):
        assert text in stdout
    assert "night (target)" in stdout and "Problems found: 4" in stdout


def test_check_data_overwrites_neither_data_nor_user_files(tmp_path):
    write_sample(tmp_path / "data", "a", np.array([[0, 1, 255]], np.uint8))
    config = generate_config("data", classes=["soil", "weed"])
    with pytest.raises(InputError, match="overlaps the input"):
        check_data(config, "data/images")
    content = save_image(tmp_path / "out/overlays.png", make_random_image()).read_bytes()
    with pytest.raises(InputError, match="did not"):
        check_data(config, "out")
    assert Path("out/overlays.png").read_bytes() == content
    assert os.listdir("data/images") == ["a.png"]
