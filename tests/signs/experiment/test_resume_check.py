import shutil
from pathlib import Path

import pytest
from format_support import V1_DIRECTORY

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs.datasets.synthetic import write_signs
from mmseg_advstyle.signs.experiment.run import run_experiment
from mmseg_advstyle.signs.store import SignStore


def test_run_experiment_accepts_moved_data_and_refuses_edited_data():
    settings = SignStore.read_directory(V1_DIRECTORY / "signs").settings
    settings["train"]["iterations"] = 4
    settings["monitor"]["false_alarm_rate"] = 0.8  # so that even this model flags some images
    settings["experiment"]["baselines"] = {}
    write_signs(Path("sign_data"), train=24, test=1, classes=2)
    shutil.copy("sign_data/train/limit-30/0000.png", "sign_data/test/limit-30/copy.png")
    report = run_experiment(settings, "run", device="cpu")
    assert "test: 1 of its 3 images are training images." in report["notes"]

    shutil.move("sign_data", "moved")
    arguments = dict(device="cpu", options={"data.data_root": "moved"})
    assert run_experiment(settings, "run", **arguments)["scores"] == report["scores"]
    Path("moved/test/limit-30/copy.png").unlink()
    with pytest.raises(InputError, match="other images, labels or prototypes"):
        run_experiment(settings, "run", **arguments)
