"""CPU tests of the optimized training step."""

import json
import logging
from pathlib import Path

import pytest
import torch
from support import ISW, SHALLOW_RESNET, build_tiny_segmentor
from torch.overrides import TorchFunctionMode

from mmseg_advstyle import apis
from mmseg_advstyle.engine.device_loader import LoaderMonitor
from mmseg_advstyle.engine.loop import ResumableTrainLoop
from mmseg_advstyle.engine.wrapper import DGWrapper
from mmseg_advstyle.errors import InputError

OPTIMIZED_STEP_OPTIONS = {"train_cfg.device_transforms": True, "model.winograd": False}


class HostReadCounter(TorchFunctionMode):
    """Counts the calls that would synchronize with a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        reads = ("item", "tolist", "numpy", "__bool__", "__float__", "__int__", "nonzero")
        self.count += getattr(function, "__name__", "") in reads
        return function(*args, **(kwargs or {}))


def test_loop_reads_no_value_between_log_lines(config, monkeypatch):
    read_counts, run_iter = [], ResumableTrainLoop.run_iter

    def count_reads(loop, batch):
        with HostReadCounter() as reads:
            run_iter(loop, batch)
        read_counts.append(reads.count)

    monkeypatch.setattr(ResumableTrainLoop, "run_iter", count_reads)
    options = {"default_hooks.logger.interval": 8, "default_hooks.checkpoint.interval": 8}
    apis.train(config, validate=False, options={**OPTIMIZED_STEP_OPTIONS, **options})
    assert (
        read_counts[1:3] + read_counts[4:7] == [0] * 5 and read_counts[7] > 0
    )  # the epoch ends at index 3


def test_loop_logs_the_mean_of_the_deferred_losses(config):
    log_entries = []
    for interval in (1, 8):
        options = {"default_hooks.logger.interval": interval}
        apis.train(config, work_dir=f"w{interval}", validate=False, options=options)
        (path,) = Path(f"w{interval}").glob("*/vis_data/scalars.json")
        log_entries.append(json.loads(path.read_text().splitlines()[-1]))
    keys = ("step", "loss", "adv_ce", "style_step")
    assert [log_entries[0][key] for key in keys] == [log_entries[1][key] for key in keys]


def test_loop_names_the_first_diverged_iteration_and_saves_nothing_after_it(config, monkeypatch):
    calls, loss = [], DGWrapper.loss

    def diverge_once(model, *batch):
        calls.append(None)  # an infinite loss with finite gradients leaves the weights finite
        return {
            **loss(model, *batch),
            "loss_x": torch.tensor(torch.inf if len(calls) == 6 else 0.0),
        }

    monkeypatch.setattr(DGWrapper, "loss", diverge_once)
    with pytest.raises(InputError, match=r"not finite at iteration 6\. .*iter_4\.pth"):
        apis.train(config, work_dir="w", options={"default_hooks.logger.interval": 50})
    assert [path.name for path in Path("w").glob("*.pth")] == ["iter_4.pth"]


def test_compiled_training_traces_three_graphs_in_twenty_iterations(config, monkeypatch):
    graphs = []

    def count_graphs(graph, inputs):
        graphs.append(graph)
        return graph.forward

    compile_passes = DGWrapper.compile_passes
    options = dict(backend=count_graphs, fullgraph=True)
    monkeypatch.setattr(DGWrapper, "compile_passes", lambda m, _: compile_passes(m, options))
    settings = {"model.compiled": True, "train_cfg.max_iters": 20, "train_cfg.val_interval": 12}
    torch.compiler.reset()
    apis.train(config, options={**OPTIMIZED_STEP_OPTIONS, **SHALLOW_RESNET, **settings})
    assert len(graphs) == 3  # preprocessing, the input gradient's pass and the training pass


class ExternalLayer(torch.nn.Identity):
    pass


def test_has_static_step_holds_only_for_known_layers():
    assert (
        build_tiny_segmentor().has_static_step and build_tiny_segmentor(**ISW).takes_tensor_batches
    )
    assert not build_tiny_segmentor(**{"model.backbone.with_cp": True}).has_static_step
    assert not build_tiny_segmentor(
        **{"model.decode_head.loss_decode": dict(type="DiceLoss")}
    ).has_static_step
    model = build_tiny_segmentor()
    model.backbone.extra = ExternalLayer()
    assert not model.has_static_step


@pytest.mark.parametrize(("wait", "expected"), [(0.01, 0), (0.05, 1)])
def test_loader_monitor_warns_once_of_a_slow_loader(wait, expected, caplog):
    monitor = LoaderMonitor(4, logging.getLogger("loader"))
    for iteration in range(1000):
        monitor.record(wait, 0.1 * iteration)
    assert caplog.text.count("waits for data 50% of the time") == len(caplog.records) == expected
