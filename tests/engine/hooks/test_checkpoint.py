import errno
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch
import workers
from support import assert_same_weights, read_report_json, read_weights, start_process

from mmseg_advstyle import apis
from mmseg_advstyle.core.checkpoint import read_checkpoint
from mmseg_advstyle.engine.hooks.checkpoint import AtomicCheckpointHook
from mmseg_advstyle.engine.work_dir import list_checkpoints
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.segmentor import DGSegmentor

SAVE_EVERY_STEP_OPTIONS = {
    "default_hooks.checkpoint.interval": 1,
    "default_hooks.checkpoint.max_keep_ckpts": 1,
}


def test_work_directory_is_resumable_around_every_file_operation(config, monkeypatch):
    states = []

    def record_state():
        pointer_path = Path("w/last_checkpoint")  # what MMSegmentation's train.py follows
        assert not pointer_path.exists() or Path(pointer_path.read_text()).is_file()
        state = [read_checkpoint(path)["meta"]["iter"] for path in list_checkpoints("w")]
        if states[-1:] != [state]:
            states.append(state)

    def add_recording(operation):
        return lambda *args, **kwargs: (record_state(), operation(*args, **kwargs), record_state())

    for name in ("replace", "unlink"):
        monkeypatch.setattr(os, name, add_recording(getattr(os, name)))
    options = {**SAVE_EVERY_STEP_OPTIONS, "train_cfg.max_iters": 3}
    apis.train(config, work_dir="w", validate=False, options=options)
    assert states == [[], [1], [1, 2], [2], [2, 3], [3]]


@pytest.mark.skipif(torch.cuda.is_available(), reason="resuming is exact only on the CPU")
def test_resume_after_sigkill_matches_uninterrupted_run(config, tmp_path):
    directory = tmp_path / "killed"
    options = {**SAVE_EVERY_STEP_OPTIONS, "train_cfg.max_iters": 5}
    for write_index in (3, 2, 3):  # each save writes a checkpoint, and then `last_checkpoint`
        process = start_process(workers.train_until_killed, config, directory, options, write_index)
        process.join(120)
        assert process.exitcode == -signal.SIGKILL
    assert [path.name for path in list_checkpoints(directory)] == ["iter_3.pth"]
    for work_dir in (directory, "expected"):
        apis.train(config, work_dir=work_dir, validate=False, resume=True, options=options)
    assert_same_weights(read_weights(directory / "iter_5.pth"), read_weights("expected/iter_5.pth"))
    assert not list(directory.glob(".*.partial"))


def test_full_disk_keeps_last_checkpoint(config, monkeypatch):
    def mock_fsync(descriptor):
        if Path("w/iter_2.pth").exists() and os.fstat(descriptor).st_size > 10_000:
            raise OSError(errno.ENOSPC, "No space left on device")

    with (
        monkeypatch.context() as patch,
        pytest.raises(InputError, match=r"iter_3\.pth: No space.*--resume"),
    ):
        patch.setattr(os, "fsync", mock_fsync)
        apis.train(config, work_dir="w", validate=False, options=SAVE_EVERY_STEP_OPTIONS)
    assert [path.name for path in Path("w").glob("*pth*")] == ["iter_2.pth"]
    assert apis.train(config, work_dir="w", validate=False, resume=True).iter == 8


def test_full_disk_keeps_best_checkpoint(config, monkeypatch):
    def mock_fsync(descriptor):
        if len(list(Path("w").glob(".best_*.partial"))) and Path("w/iter_6.pth").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    scores = iter(range(10))
    monkeypatch.setattr(os, "fsync", mock_fsync)
    monkeypatch.setattr("mmseg_advstyle.engine.metric.fmean", lambda _: next(scores))
    options = {"default_hooks.checkpoint.save_best": "mean/mIoU", "train_cfg.val_interval": 2}
    with pytest.raises(InputError, match="No space"):
        apis.train(config, work_dir="w", targets=["fog"], options=options)
    assert [path.name for path in Path("w").glob("best_*")] == ["best_mean_mIoU_iter_4.pth"]


@pytest.mark.parametrize("subject", ["loss", "weights"])
def test_divergence_keeps_last_finite_checkpoint(config, monkeypatch, subject):
    loss = DGSegmentor.loss

    def compute_diverging_loss(model, *batch):
        losses = loss(model, *batch)
        if Path("w/iter_2.pth").exists() and subject == "loss":
            losses["decode.loss_ce"] *= float("nan")
        elif Path("w/iter_2.pth").exists():
            losses["decode.loss_ce"].register_hook(lambda gradient: gradient * float("nan"))
        return losses

    monkeypatch.setattr(DGSegmentor, "loss", compute_diverging_loss)
    with pytest.raises(InputError, match=rf"{subject} \w+ not finite at iteration 3.*iter_2\.pth"):
        apis.train(config, work_dir="w", validate=False, options=SAVE_EVERY_STEP_OPTIONS)
    (path,) = list_checkpoints("w")
    assert all(value.isfinite().all() for value in read_weights(path).values())


def test_retention_keeps_foreign_checkpoints(config, run):
    shutil.copytree(run, "w")
    shutil.copy(run / "iter_4.pth", "w/iter_3.pth")  # as if from another run
    torch.save({}, "w/epoch_1.pth")
    options = {**SAVE_EVERY_STEP_OPTIONS, "train_cfg.max_iters": 10}
    apis.train(config, work_dir="w", validate=False, resume=True, options=options)
    assert [p.name for p in list_checkpoints("w")] == ["epoch_1.pth", "iter_3.pth", "iter_10.pth"]


def test_best_checkpoint_follows_rule_and_is_published(config, monkeypatch):
    scores = iter([3.0, 1.0, 2.0])
    monkeypatch.setattr("mmseg_advstyle.engine.metric.fmean", lambda _: next(scores))
    hook = dict(save_best="mIoU", rule="less", published_keys="state_dict", max_keep_ckpts=1)
    options = {
        "default_hooks.checkpoint": hook,
        "train_cfg": dict(max_iters=3, val_interval=1),
        "val_evaluator.prefix": "val",
    }
    apis.train(config, work_dir="w", targets=["fog"], options=options)
    published_best, best, published_last, last = sorted(Path("w").glob("*.pth"))
    assert (best.name, last.name) == ("best_mIoU_iter_2.pth", "iter_3.pth")
    assert_same_weights(read_weights(published_best), read_weights(best))
    assert read_checkpoint(published_last).keys() == {"state_dict", "meta"}
    assert read_checkpoint(published_best)["meta"]["advstyle"]["selection"] != "last"
    assert read_report_json("w")["scores"]["mean/mIoU"] == 2.0
    assert apis.compare_runs(["w"], select="best").score_keys == ["fog/mIoU", "mean/mIoU"]

    apis.train(config, work_dir="w", validate=False, options={"train_cfg.max_iters": 1})
    assert [path.name for path in Path("w").glob("*.pth")] == ["iter_1.pth"]
    assert len(list(Path("w/previous").glob("*/*.pth"))) == 4


def test_resume_refuses_other_best_criterion(config):
    def run_training(key, targets):
        options = {"default_hooks.checkpoint.save_best": key, "train_cfg.max_iters": 1}
        apis.train(config, work_dir="w", resume=True, targets=targets, options=options)

    run_training("mean/mIoU", ["fog"])
    for key, targets, name in [("fog/mIoU", ["fog"], "save_best"), ("mIoU", ["night"], "metrics")]:
        with pytest.raises(InputError, match=rf"(?s)another criterion.*{name}: was"):
            run_training(key, targets)
    run_training("mIoU", ["fog"])
    assert [path.name for path in Path("w").glob("best_*")] == ["best_mean_mIoU_iter_1.pth"]


def test_save_now_adds_optimizer_when_resumable(config, monkeypatch):
    def save_resumable(hook, runner):
        assert "optimizer" not in read_checkpoint("w/iter_1.pth")
        hook.save_now(runner, resumable=True)

    monkeypatch.setattr(AtomicCheckpointHook, "after_train", save_resumable)
    options = {"default_hooks.checkpoint.save_optimizer": False, "train_cfg.max_iters": 1}
    apis.train(config, work_dir="w", validate=False, options=options)
    assert "optimizer" in read_checkpoint("w/iter_1.pth")


def test_run_without_scheduler_saves_without_warning(config):
    options = {"param_scheduler": None, "train_cfg.max_iters": 1}
    apis.train(config, work_dir="w", validate=False, options=options)
    (log_path,) = Path("w").glob("*/*.log")
    assert "param_schedulers" not in read_checkpoint("w/iter_1.pth")
    assert "save_param_scheduler" not in log_path.read_text()
