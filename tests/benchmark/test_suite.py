import json
from pathlib import Path

import pytest
from support import build_model

from mmseg_advstyle.benchmark import benchmark, suite
from mmseg_advstyle.benchmark.process import Job, group_jobs
from mmseg_advstyle.benchmark.table import Measurement, format_table
from mmseg_advstyle.benchmark.timing import TimingSchedule
from mmseg_advstyle.benchmark.variants import build_training_config
from mmseg_advstyle.segmentation.datasets.synthetic import write_scenes


def test_format_table_reports_ratios_to_the_baseline():
    measurements = [
        Measurement("x", "reference", [6, 8, 90], [400]),
        Measurement("x", "advstyle", [2], [100]),
    ]
    cells = [cell.strip() for cell in format_table(measurements).splitlines()[-1].split("|")]
    assert cells[-5:-1] == ["reference", "0.25", "4.00", "0.25"]


@pytest.mark.parametrize("variant", ["reference", "stock"])
def test_baseline_configs_are_untuned(variant):
    cfg = build_training_config(variant, "mobilenetv2", "plain", Path("x"), crop=32, batch=2)
    model = build_model(cfg.model)
    assert all(p.is_contiguous() for p in model.parameters())
    assert not model.decode_head.fuse_upsampling and not hasattr(model, "precision")
    assert model.decode_head.uses_stock_loss == (variant == "stock")
    assert not any("winograd" in type(layer).__module__ for layer in model.modules())


def test_timing_schedule_counts_loader_waits():
    schedule = TimingSchedule(steps=10, workers=4)
    prefetched_seconds, burst_seconds = [9] + [1] * 7, [5, 1, 1, 1]
    seconds = prefetched_seconds + burst_seconds * 4
    assert schedule.total == len(seconds) and schedule.select_timed(seconds) == [2, 2, 2]
    assert TimingSchedule(2).total == 3 and TimingSchedule(2).select_timed([9, 1, 2]) == [1, 2]


def test_benchmark_times_real_runs(monkeypatch):
    monkeypatch.setattr(suite, "resolve_precision", lambda *_: "fp32")  # no third variant
    monkeypatch.setattr(suite, "write_scenes", lambda root, count, size: write_scenes(root, count))
    results = benchmark(
        "b", parts=["step"], backbones=["mobilenetv2"], norms=["isw"], crops=[32], batch=2, steps=2
    )
    assert {measurement.variant for measurement in results} >= {"reference", "advstyle"}
    assert all(
        len(measurement.seconds) == 2 and measurement.peak_bytes[0] > 2**20
        for measurement in results
    )
    assert len(json.loads(Path("b/benchmark.json").read_text())["results"]) == len(results)


def test_training_config_omits_style_visualization():
    cfg = build_training_config("economy", "r50", "plain", Path("x"), crop=32, batch=2)
    assert "StyleVisualizationHook" not in [
        hook["type"] for hook in cfg.default_hooks.values() if hook
    ]


def test_group_jobs_respects_memory_and_size():
    jobs = [Job("x", str(size), None, None, memory_gib=size) for size in (6, 6, 3, 1, 1, 20)]
    groups = [[job.memory_gib for job in group] for group in group_jobs(jobs, 10, 2)]
    assert groups == [[6, 3], [6, 1], [1], [20]]
