import shutil
from pathlib import Path

import pytest
import torch

from mmseg_advstyle import apis
from mmseg_advstyle.engine.work_dir import list_checkpoints
from mmseg_advstyle.errors import InputError

ONE_ITERATION_OPTIONS = {"train_cfg.max_iters": 1}


def test_new_run_archives_previous_run(config, run):
    shutil.copytree(run, "w")
    apis.train(config, work_dir="w", validate=False, options=ONE_ITERATION_OPTIONS)
    (archive,) = Path("w/previous").iterdir()
    for name in ("iter_4.pth", "iter_8.pth", "report.json", "history.json"):
        assert (archive / name).read_bytes() == (run / name).read_bytes()
    assert [path.name for path in list_checkpoints("w")] == ["iter_1.pth"]


@pytest.mark.parametrize("name", ["epoch_1.pth", "best_model_epoch_30.pth", "last_checkpoint"])
def test_new_run_refuses_foreign_checkpoint(config, name):
    Path("w").mkdir()
    torch.save({}, Path("w", name))
    with pytest.raises(InputError, match=rf"{name} was not written by a run"):
        apis.train(config, work_dir="w", validate=False)
    assert Path("w", name).exists()


@pytest.mark.parametrize(
    "options",
    [
        {"load_from": "w/iter_8.pth"},
        {"model.init_cfg": dict(type="Pretrained", checkpoint="w/../w/iter_8.pth")},
    ],
)
def test_new_run_refuses_to_archive_its_input(config, run, options):
    shutil.copytree(run, "w")
    with pytest.raises(InputError, match=r"iter_8\.pth belongs to the run in the work directory"):
        apis.train(config, work_dir="w", validate=False, options=options)
    assert not Path("w/previous").exists()


def test_resume_without_validation_archives_outdated_report(config, run):
    shutil.copytree(run, "w")
    options = {"train_cfg.max_iters": 9}
    apis.train(config, work_dir="w", resume=True, validate=False, options=options)
    (archived_report,) = Path("w").glob("previous/*/report.json")
    assert archived_report.read_bytes() == (run / "report.json").read_bytes()
    assert not Path("w/report.json").exists()


def test_outputs_inside_source_or_target_data_are_refused(config, run):
    shutil.copytree(config.parent, "data")
    options = {
        "train_dataloader.dataset.data_root": "data/noon",
        "val_dataloader.dataset.domains.fog.data_root": "data/fog",
    }
    with pytest.raises(InputError, match="overlaps the input"):
        apis.train(config, work_dir="data/fog/images/run", options=options)
    with pytest.raises(InputError, match="overlaps the input"):
        apis.test(config, run / "iter_8.pth", work_dir="t", out="data/noon/images", options=options)
