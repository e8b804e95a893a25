"""The recipe's total batch on any number of processes, in any amount of memory."""

from collections import Counter

import pytest
import torch
from support import ROOT, assert_same_weights, read_report_json, read_weights

from mmseg_advstyle import apis
from mmseg_advstyle.core import memory
from mmseg_advstyle.engine import step
from mmseg_advstyle.engine.batch_plan import BatchPlan, resolve_total_batch
from mmseg_advstyle.errors import InputError


def load_recipe(config, total_batch, **options):
    cfg = apis.load_config(config, {"auto_scale_lr.base_batch_size": total_batch, **options})
    del cfg.train_dataloader["batch_size"]
    return cfg


@pytest.mark.parametrize("world_size", [1, 2, 3, 4, 6, 8])
@pytest.mark.parametrize(("total_batch", "micro_batch"), [(16, 16), (16, 3), (16, 1), (4, 4)])
def test_batch_plan_weighs_every_image_equally(total_batch, micro_batch, world_size):
    image_weights, pass_counts = Counter(), set()
    for rank in range(world_size):
        plan = BatchPlan(total_batch, micro_batch, rank, world_size)
        offsets = range(rank % total_batch, total_batch, world_size)
        pass_counts.add(len(plan.list_micro_batches()))
        for image_slice, weight in plan.list_micro_batches():
            for offset in offsets[image_slice]:
                image_weights[offset] += weight / len(offsets[image_slice]) / world_size
    assert len(pass_counts) == 1
    assert image_weights == pytest.approx(dict.fromkeys(range(total_batch), 1 / total_batch))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("advstyle/deeplabv3plus_r101_gtav.py", 16),
        ("shade/deeplabv3plus_r50_gtav.py", 8),
        ("dinov2/vitb_gtav.py", 4),
        ("small/best.py", 4),
        ("classification/digits_advstyle.py", 32),
        ("classification/pacs_jigen.py", 128),
    ],
)
def test_resolve_total_batch_matches_recipe_on_any_gpu_count(name, expected):
    cfg = apis.load_config(ROOT / "configs" / name)
    batch_size = cfg.train_dataloader.get("batch_size")
    assert {resolve_total_batch(cfg, batch_size, n, None) for n in (1, 2, 4, 8)} == {expected}
    assert resolve_total_batch(cfg, 3, 4, None) == 12


def test_resolve_total_batch_counts_accumulation():
    cfg = dict(auto_scale_lr=dict(base_batch_size=16), optim_wrapper=dict(accumulative_counts=4))
    assert resolve_total_batch(cfg, None, 2, None) == 4
    cfg["optim_wrapper"]["accumulative_counts"] = 3
    with pytest.raises(InputError, match="accumulative_counts=3"):
        resolve_total_batch(cfg, None, 2, None)


def test_micro_batches_match_full_batch_update(config):
    # Without batch norm, and with crops that hold no padding, the two are the same sum.
    group_norm = dict(type="GN", num_groups=2)
    options = {
        "model.backbone.norm_cfg": group_norm,
        "model.decode_head.norm_cfg": group_norm,
        "train_dataloader.dataset.pipeline.2.scale_range": (1.0, 1.2),
        "train_cfg.max_iters": 1,
    }
    for micro_batch in (5, 2):
        cfg = load_recipe(config, 5, **options, **{"train_cfg.micro_batch": micro_batch})
        apis.train(cfg, work_dir=f"w{micro_batch}", validate=False)
    torch.testing.assert_close(read_weights("w5/iter_1.pth"), read_weights("w2/iter_1.pth"))


def test_train_splits_a_batch_that_exceeds_memory_and_resumes_with_that_split(config, monkeypatch):
    cfg = load_recipe(config, 8, **{"default_hooks.checkpoint.interval": 2})
    cfg.train_cfg.max_iters = 4
    with monkeypatch.context() as patch:
        patch.setattr(step, "get_free_memory", lambda device: 4_000_000)
        plan = apis.train(cfg, work_dir="fitted").train_loop.batch_plan
    assert plan.total_batch == 8 and plan.micro_batch in (2, 4)
    assert read_report_json("fitted")["training"]["total_batch"] == 8
    expected = read_weights("fitted/iter_4.pth")
    assert expected["backbone.bn1.num_batches_tracked"] == 4 * 8 // plan.micro_batch

    cfg.auto_scale_lr.base_batch_size = 2  # as if the recipe had changed meanwhile
    apis.train(cfg, work_dir="resumed", resume=True, options={"load_from": "fitted/iter_2.pth"})
    assert_same_weights(read_weights("resumed/iter_4.pth"), expected)

    # The trial pass does not change the trained weights.
    cfg = load_recipe(config, 8, **{"train_cfg.micro_batch": plan.micro_batch})
    apis.train(cfg, work_dir="explicit", validate=False, options={"train_cfg.max_iters": 4})
    assert_same_weights(read_weights("explicit/iter_4.pth"), expected)


@pytest.mark.parametrize(("accumulation", "expected"), [(4, 0.05), (2, 0.025)])
def test_auto_scale_lr_counts_accumulation(config, accumulation, expected):
    options = {
        "optim_wrapper.accumulative_counts": accumulation,
        "optim_wrapper.optimizer.lr": 0.05,
        "auto_scale_lr": dict(enable=True, base_batch_size=8),
        "train_cfg.max_iters": 4,
    }
    optimizer = apis.train(config, validate=False, options=options).optim_wrapper.optimizer
    assert optimizer.param_groups[0]["initial_lr"] == pytest.approx(expected)


def test_measure_saved_bytes_counts_live_tensors_once():
    weight, x = torch.ones(1000, requires_grad=True), torch.ones(1000, requires_grad=True)

    def run_forward():
        torch.autograd.grad(x.exp().sum(), x)  # its saved result is freed before the rest
        y = (x * weight).exp()
        return y * y

    assert memory.measure_saved_bytes(run_forward, [weight]) == 8000  # x and y


def test_get_free_memory_respects_a_parent_cgroup(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "list").write_text("0::/job/step\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_LIST", tmp_path / "list")
    assert memory.get_free_memory(torch.device("cpu")) < 1000


def test_resume_keeps_explicit_sampler_seed(config):
    options = {"train_dataloader.sampler.seed": 5}
    apis.train(config, work_dir="whole", validate=False, options=options)
    options["load_from"] = "whole/iter_4.pth"
    apis.train(config, work_dir="resumed", validate=False, resume=True, options=options)
    assert_same_weights(read_weights("resumed/iter_8.pth"), read_weights("whole/iter_8.pth"))


def test_batch_plan_avoids_single_image_micro_batch():
    assert [image_slice for image_slice, _ in BatchPlan(5, 2).list_micro_batches()] == [
        slice(0, 2),
        slice(2, 5),
    ]
