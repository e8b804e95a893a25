from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner
from support import assert_same_weights, read_report_json, read_weights

from mmseg_advstyle import apis
from mmseg_advstyle.engine.work_dir import list_checkpoints
from mmseg_advstyle.errors import InputError

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="exact only on the CPU")

RANDOM_AUGMENTER_OPTIONS = {"model.augmenter": dict(type="RandStyle", _delete_=True)}
EPOCH_LOOP_OPTIONS = {"train_cfg": dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=2)}


def train_on_fog(config, work_dir, options, checkpoint=None):
    options = dict(options)
    if checkpoint:
        options["load_from"] = checkpoint
    resume = bool(checkpoint)
    return apis.train(config, work_dir=work_dir, targets=["fog"], resume=resume, options=options)


def test_stock_iteration_loop_sampler_and_hooks_resume_exactly(config):
    options = {
        **RANDOM_AUGMENTER_OPTIONS,
        "train_cfg": dict(_delete_=True, type="IterBasedTrainLoop", max_iters=4, val_interval=2),
        "train_dataloader.sampler": dict(type="InfiniteSampler", shuffle=True),
        "default_hooks.checkpoint": dict(
            _delete_=True, type="CheckpointHook", by_epoch=False, interval=2, save_best="mIoU"
        ),
        "custom_hooks": [dict(type="EMAHook", momentum=0.3)],
    }
    train_on_fog(config, "w", options)
    train_on_fog(config, "resumed", options, "w/iter_2.pth")
    assert_same_weights(read_weights("w/iter_4.pth"), read_weights("resumed/iter_4.pth"))
    assert len(list(Path("w").glob("best_mIoU_iter_*.pth"))) == 1
    scores = apis.test(config, "w/iter_4.pth", work_dir="t", targets=["fog"])
    assert scores == read_report_json("w")["scores"]


@pytest.mark.parametrize(
    ("checkpoint_settings", "start", "end"),
    [
        (dict(interval=3), "iter_3", "iter_8"),
        (dict(interval=1, by_epoch=True), "epoch_1", "epoch_2"),
    ],
)
def test_epoch_loop_ends_and_resumes_exactly(config, checkpoint_settings, start, end):
    options = {
        **RANDOM_AUGMENTER_OPTIONS,
        **EPOCH_LOOP_OPTIONS,
        "train_dataloader.batch_size": None,
        "auto_scale_lr.base_batch_size": 2,
        "param_scheduler": [dict(type="MultiStepLR", milestones=[1], gamma=0.5)],
        "default_hooks.checkpoint": dict(checkpoint_settings, max_keep_ckpts=-1),
    }
    runner = train_on_fog(config, "w", options)
    assert (runner.iter, runner.train_dataloader.batch_size) == (8, 2)  # 7 images in each epoch
    train_on_fog(config, "resumed", options, f"w/{start}.pth")
    assert_same_weights(read_weights(f"w/{end}.pth"), read_weights(f"resumed/{end}.pth"))


def test_early_stopping_keeps_its_counter_across_a_resume(config):
    options = {
        "train_cfg.val_interval": 1,
        "default_hooks.checkpoint.save_best": "auto",
        "custom_hooks": [dict(type="EarlyStoppingHook", monitor="mIoU", min_delta=100, patience=2)],
    }
    assert train_on_fog(config, "w", options).iter == 3
    assert len(list(Path("w").glob("best_mean_mIoU_*.pth"))) == 1
    assert train_on_fog(config, "resumed", options, "w/iter_2.pth").iter == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"default_hooks.checkpoint.save_best": "mAcc"}, "mean/mIoU, fog/mIoU"),
        ({"val_dataloader.sampler.type": "InfiniteSampler"}, "never end"),
        ({"default_hooks.checkpoint.by_epoch": True}, "by_epoch=False"),
        ({"default_hooks.checkpoint.max_keep": 1}, "no argument max_keep"),
        ({"custom_hooks": [dict(type="EarlyStoppingHook", monitor="aAcc")]}, "mean/mIoU"),
        ({"param_scheduler": [dict(type="PolyLR", end=2)]}, "by_epoch=False"),
        ({"param_scheduler": [dict(type="ReduceOnPlateauLR", monitor="mIoU")]}, "fixed schedule"),
    ],
)
def test_ineffective_setting_is_refused_before_training(config, options, message):
    with pytest.raises(InputError, match=message):
        train_on_fog(config, "w", options)
    assert not list_checkpoints("w")


def test_stock_loop_is_refused_without_load_config(config):
    cfg = Config.fromfile(config)  # as MMSegmentation's train.py reads it
    cfg.work_dir, cfg.train_cfg = "w", dict(type="EpochBasedTrainLoop", max_epochs=1)
    runner = Runner.from_cfg(cfg)
    with pytest.raises(InputError, match="ResumableEpochTrainLoop"):
        runner.train()
    assert runner.iter == 0


def test_data_check_reads_wrapped_dataset(config):
    cfg = apis.load_config(config)
    source = dict(cfg.train_dataloader.dataset)
    source["classes"] = source["classes"][::-1]
    cfg.train_dataloader.dataset = dict(type="RepeatDataset", dataset=source, times=2)
    with pytest.raises(InputError, match="learns the classes"):
        train_on_fog(cfg, "w", {})
