import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import workers
from support import (
    ISW,
    ROOT,
    assert_same_weights,
    find_free_port,
    read_report_json,
    read_weights,
    run_on_two_ranks,
)

from mmseg_advstyle import apis
from mmseg_advstyle.engine.loop import ResumableTrainLoop
from mmseg_advstyle.engine.runner import open_runner
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.folder import SegFolder

pytestmark = pytest.mark.skipif(
    torch.cuda.is_available(), reason="resuming is exact only on the CPU"
)

# Everything that draws random numbers or keeps state.
STOCHASTIC_OPTIONS = {
    "model.decode_head.dropout_ratio": 0.2,
    "train_dataloader.sampler.class_uniform_ratio": 1.0,
    "train_dataloader.num_workers": 2,
    "train_dataloader.dataset.pipeline.3": dict(type="RandomColorJitter", prob=0.5),
}


ONE_CYCLE_SCHEDULER = dict(type="OneCycleLR", eta_max=0.05, total_steps=9, by_epoch=False)


def build_isw_options(warmup_iters):
    return {
        **ISW,
        "default_hooks.isw": dict(
            type="ISWHook", warmup_iters=warmup_iters, rounds=2, image_count=3
        ),
    }


def copy_checkpoint_4(source, target):
    Path(target).mkdir()
    shutil.copy(Path(source, "iter_4.pth"), target)


@pytest.mark.parametrize(
    "options",
    [
        build_isw_options(2),
        build_isw_options(6) | {"param_scheduler": [ONE_CYCLE_SCHEDULER]},
        {"optim_wrapper.accumulative_counts": 2, "randomness.seed": None},
    ],
    ids=["after ISW's warm-up", "before it", "accumulating, with no seed given"],
)
def test_resume_matches_uninterrupted_run(config, options):
    options = {**STOCHASTIC_OPTIONS, **options}
    apis.train(config, work_dir="uninterrupted", validate=False, options=options)
    copy_checkpoint_4("uninterrupted", "resumed")
    apis.train(config, work_dir="resumed", validate=False, resume=True, options=options)
    assert_same_weights(
        read_weights("uninterrupted/iter_8.pth"), read_weights("resumed/iter_8.pth")
    )


def test_resume_skips_consumed_samples_and_ignores_load_from(config, run, monkeypatch):
    indices, prepare_data = [], SegFolder.prepare_data
    monkeypatch.setattr(
        SegFolder, "prepare_data", lambda s, i: indices.append(i) or prepare_data(s, i)
    )
    copy_checkpoint_4(run, "resumed")
    fine_tuning_config = apis.load_config(config, {"load_from": "x.pth"})
    apis.train(fine_tuning_config, work_dir="resumed", validate=False, resume=True)
    assert len(indices) == 4 * 2
    assert_same_weights(read_weights(run / "iter_8.pth"), read_weights("resumed/iter_8.pth"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model.augmenter.gamma": 40}, r"model\.augmenter\.gamma: was 3\.0, is 40"),
        ({"randomness.seed": 7}, r"--seed\): was 304, is 7"),
        ({"randomness.diff_rank_seed": True}, "diff_rank_seed: was None, is True"),
        ({"train_cfg.max_iters": 2}, "at iteration 4, but train_cfg ends the run after 2"),
    ],
)
def test_resume_refuses_other_settings(config, run, options, message):
    copy_checkpoint_4(run, "w")
    with pytest.raises(InputError, match=message):
        apis.train(config, work_dir="w", resume=True, options=options)


def test_resume_follows_changed_epoch_schedule(config):
    for epochs in (1, 2):
        options = {
            "train_cfg": dict(_delete_=True, type="EpochBasedTrainLoop", max_epochs=epochs),
            "param_scheduler": [dict(type="CosineAnnealingLR", T_max=epochs, end=epochs + 1)],
            "default_hooks.checkpoint": dict(by_epoch=True, interval=1),
        }
        runner = apis.train(config, work_dir="w", validate=False, resume=True, options=options)
    learning_rates, _ = runner.message_hub.get_scalar("train/lr").data
    assert learning_rates == pytest.approx([0.025] * 4)


def test_stock_resume_refuses_initial_weights_of_fine_tuning(config, run):
    options = {"load_from": str(run / "iter_4.pth"), "train_cfg.max_iters": 1}
    apis.train(config, work_dir="w", validate=False, options=options)
    cfg = apis.load_config(config, {**options, "work_dir": "w", "resume": True})
    with pytest.raises(InputError, match="load_from=None"), open_runner(cfg) as runner:
        runner.train()
    assert Path("w/iter_1.pth").exists()


def test_resume_follows_and_reports_longer_schedule(config, run):
    shutil.copytree(run, "w")
    runner = apis.train(config, work_dir="w", options={"resume": True, "train_cfg.max_iters": 11})
    learning_rates, _ = runner.message_hub.get_scalar("train/lr").data
    assert learning_rates == pytest.approx([0.05 * (1 - i / 10) ** 0.9 for i in (8, 9, 10)])
    assert "The schedule was changed on resuming at iteration 8." in apis.compare_runs(["w"]).notes


def test_resume_from_named_checkpoint_archives_later_ones(config, run):
    shutil.copytree(run, "w")
    apis.train(
        config, work_dir="w", validate=False, resume=True, options={"load_from": "w/iter_4.pth"}
    )
    assert not Path("w/iter_4.pth").exists()  # the run resumed after iteration 4
    (archive,) = Path("w/previous").iterdir()
    assert_same_weights(read_weights("w/iter_8.pth"), read_weights(archive / "iter_8.pth"))


def test_resume_repeats_interrupted_final_validation(config, run):
    Path("w").mkdir()
    shutil.copy(run / "iter_8.pth", "w")
    apis.train(config, work_dir="w", resume=True)
    assert read_report_json("w")["scores"] == read_report_json(run)["scores"]


def test_resume_converts_momentum_to_new_layout(config, run):
    copy_checkpoint_4(run, "w")
    apis.train(
        config,
        work_dir="w",
        validate=False,
        resume=True,
        options={"model.channels_last": False, "model.winograd": False},
    )
    key = "backbone.layer1.0.conv1.weight"
    torch.testing.assert_close(
        read_weights("w/iter_8.pth")[key], read_weights(run / "iter_8.pth")[key], atol=2e-3, rtol=0
    )


def test_two_ranks_synchronize_weights_and_resume_exactly(config, tmp_path):
    options = {**STOCHASTIC_OPTIONS, **build_isw_options(6), "train_dataloader.num_workers": 1}
    uninterrupted, resumed = tmp_path / "uninterrupted", tmp_path / "resumed"
    run_on_two_ranks(workers.train_and_save_weights, config, uninterrupted, options)
    rank0_weights, rank1_weights = (
        torch.load(uninterrupted / f"rank{rank}.pt") for rank in range(2)
    )
    assert_same_weights(rank0_weights, rank1_weights)
    assert rank0_weights["regularizers.0.mask0"].any()
    assert (
        "adv_ce" in next(uninterrupted.glob("*/*.log")).read_text()
    )  # the step ran under the wrapper
    assert read_report_json(uninterrupted)["training"]["total_batch"] == 4

    copy_checkpoint_4(uninterrupted, resumed)
    run_on_two_ranks(workers.train_and_save_weights, config, resumed, options, True)
    assert_same_weights(
        read_weights(uninterrupted / "iter_8.pth"), read_weights(resumed / "iter_8.pth")
    )


def test_evaluation_on_two_ranks_equals_one(config, run, tmp_path):
    """Seven images in batches of two: one rank is padded, and batches span targets."""
    options = {"test_dataloader.batch_size": 2}
    run_on_two_ranks(workers.evaluate, config, run / "iter_8.pth", tmp_path / "w", options)
    for name, target in read_report_json("w")["targets"].items():
        assert target["confusion"] == read_report_json(run)["targets"][name]["confusion"]


def test_dist_train_script_starts_two_ranks(config):
    command = [ROOT / "tools/dist_train.sh", config, "2", "--work-dir", "w", "--targets", "fog"]
    environment = dict(os.environ, PYTHON=sys.executable, PORT=str(find_free_port()))
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert read_report_json("w")["training"]["processes"] == 2


def test_loop_starts_one_set_of_loader_workers(config, monkeypatch):
    initial_children, worker_counts = set(multiprocessing.active_children()), []

    def count_workers(loop, batch):
        worker_counts.append(len(set(multiprocessing.active_children()) - initial_children))
        loop.stop_training = True

    monkeypatch.setattr(ResumableTrainLoop, "run_iter", count_workers)
    monkeypatch.setattr(ResumableTrainLoop, "_validate_if_due", lambda _: None)
    options = {"train_dataloader.num_workers": 2, "default_hooks.checkpoint": None}
    apis.train(config, work_dir="w", options=options)
    assert worker_counts == [2]
