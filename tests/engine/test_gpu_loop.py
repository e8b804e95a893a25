"""The loop's GPU optimizations, against the same loop without them."""

import json
from pathlib import Path

import pytest
import torch
from classification_support import load_small_config, write_class_directories
from support import ISW, TINY_VIT

from mmseg_advstyle import apis
from mmseg_advstyle.benchmark.classification import build_digits_config
from mmseg_advstyle.benchmark.variants import GRAPHED
from mmseg_advstyle.classification.datasets import pacs
from mmseg_advstyle.engine import acceleration
from mmseg_advstyle.engine.loop import ResumableTrainLoop
from mmseg_advstyle.engine.wrapper import DGWrapper

pytestmark = pytest.mark.gpu

PHOTOMETRIC_TRANSFORMS = [dict(type="RandomColorJitter"), dict(type="RandomGaussianBlur")]
AUGMENTERS = ("RandStyle", "MixStyle", "CrossStyle", "AdvPixel", "RandAdvStyle")
METHODS = {
    "AdvStyle": {},
    **{name: {"model.augmenter": dict(type=name, _delete_=True)} for name in AUGMENTERS},
    "economy": {"model.share": 0.5},
    "ISW": {
        **ISW,
        "default_hooks.isw": dict(type="ISWHook", warmup_iters=4, rounds=1, image_count=2),
    },
    "SW": {"model.backbone.style_norm": dict(type="SwitchableWhitening", group_size=8)},
    "IterNorm": {"model.backbone.style_norm": dict(type="IterNorm")},
    "SHADE": {
        "model.regularizers": [
            dict(type="StyleHallucination", channels=16),
            dict(type="StyleConsistency"),
            dict(type="Retrospection", classes=(1, 5)),
        ],
        "default_hooks.style_basis": dict(type="StyleBasisHook"),
    },
    "DINOv2": TINY_VIT,
}


def train_and_read_losses(cfg, work_dir, **options):
    settings = {"default_hooks.logger.interval": 1, "log_processor.window_size": 1}
    settings |= {
        "train_cfg.max_iters": 10,
        "optim_wrapper.optimizer.lr": 1e-3,
        **GRAPHED,
        **options,
    }
    apis.train(cfg, work_dir=work_dir, validate=False, options=settings)
    (path,) = Path(work_dir).glob("*/vis_data/scalars.json")
    return [json.loads(line)["loss"] for line in path.read_text().splitlines()]


def load_segmentation_config(config, **options):
    cfg = apis.load_config(config, {"train_dataloader.batch_size": 8, **options})
    cfg.train_dataloader.num_workers = 0
    cfg.train_dataloader.dataset.pipeline[-1:-1] = PHOTOMETRIC_TRANSFORMS
    return cfg


def assert_graph_matches_eager(cfg, monkeypatch, max_python_steps=3):
    expected = train_and_read_losses(cfg, "eager", **{"train_cfg.cuda_graph": False})
    calls, loss = [], DGWrapper.loss
    monkeypatch.setattr(DGWrapper, "loss", lambda *args: calls.append(1) or loss(*args))
    assert train_and_read_losses(cfg, "graph") == pytest.approx(expected, rel=5e-3)
    assert len(calls) <= max_python_steps and len(set(expected)) == 10


@pytest.mark.parametrize("name", METHODS)
def test_cuda_graph_matches_eager_segmentation_losses(name, config, monkeypatch):
    cfg = load_segmentation_config(config, **METHODS[name])
    assert_graph_matches_eager(cfg, monkeypatch, 6 if name == "ISW" else 3)


@pytest.mark.parametrize("name", ["digits", "pacs_advstyle", "pacs_jigen"])
def test_cuda_graph_matches_eager_classification_losses(name, tmp_path, monkeypatch):
    if name == "digits":
        cfg = build_digits_config("advstyle", tmp_path)
    else:
        for domain in pacs.SIZES:
            write_class_directories(tmp_path / domain, pacs.CLASSES, 10)
        cfg = load_small_config(name, tmp_path)
    assert_graph_matches_eager(cfg, monkeypatch)


def test_loop_never_synchronizes_between_log_lines(config, monkeypatch):
    run_iter, input_dtypes = ResumableTrainLoop.run_iter, []

    def run_without_sync(loop, batch):
        if 4 <= loop.iter < 9:
            torch.cuda.set_sync_debug_mode("error")
            input_dtypes.append(batch["inputs"].dtype)
        try:
            run_iter(loop, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(ResumableTrainLoop, "run_iter", run_without_sync)
    options = {f"default_hooks.{hook}.interval": 10 for hook in ("logger", "checkpoint")}
    cfg = load_segmentation_config(config, **options, **{"train_cfg.max_iters": 10})
    apis.train(
        cfg, options={"model.precision": "auto", "train_dataloader.num_workers": 2, **GRAPHED}
    )
    assert input_dtypes == [torch.uint8] * 5


def test_loop_compiles_long_runs_by_default(config, monkeypatch):
    cfg = load_segmentation_config(config)
    expected = train_and_read_losses(cfg, "eager", **{"train_cfg.cuda_graph": False})
    monkeypatch.setattr(acceleration, "MIN_COMPILED_PIXELS", 1)
    assert train_and_read_losses(cfg, "compiled") == pytest.approx(expected, rel=1e-2)
    assert any(Path("user-cache/mmseg-advstyle/inductor").rglob("*.py"))


@pytest.mark.parametrize("micro_batch", [None, 64], ids=["estimated", "after an error"])
def test_loop_splits_a_batch_beyond_gpu_memory(config, micro_batch):
    options = {
        "train_dataloader.batch_size": 64,
        "train_dataloader.dataset.pipeline.2.crop_size": 384,
        "train_cfg": dict(max_iters=2, micro_batch=micro_batch),
    }
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / torch.cuda.mem_get_info()[1])
    try:
        runner = apis.train(load_segmentation_config(config, **options), validate=False)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert 4 <= runner.train_loop.batch_plan.micro_batch < 64 and runner.iter == 2
