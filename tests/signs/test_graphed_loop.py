"""The sign loop's CUDA graph, against MMEngine's loop."""

import json

import pytest
import torch
from support import assert_same_weights

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs import graphed_loop, training
from mmseg_advstyle.signs.config import TrainingConfig
from mmseg_advstyle.signs.datasets import Prototypes, SignSamples
from mmseg_advstyle.signs.vpe import VPE

MODEL_CONFIG = dict(
    type="VPE",
    size=32,
    latent_dim=4,
    channels=(4, 4, 4),
    transformers=[(4, 4, 4)] * 2,
    jitter=dict(rotation=10, shift=0.1),
    prototype_rate=0.2,
    class_weight=1.0,
    precision="fp32",
)


class EagerPass:
    """A ``GraphedPass`` for the CPU."""

    def __init__(self, compute_gradients, model):
        self.compute_gradients = compute_gradients

    def __call__(self, images, targets, phase):
        return self.compute_gradients(images, targets)

    def release(self):
        pass


@pytest.fixture
def graphed_loop_on_cpu(monkeypatch):
    monkeypatch.setattr(graphed_loop, "GraphedPass", EagerPass)
    monkeypatch.setattr(training, "supports_cuda_graph", lambda model: True)


def train_and_read_losses(work_dir, device, lr=1e-3, cuda_graph=True):
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, (12, 3, 32, 32), generator=generator, dtype=torch.uint8)
    samples = SignSamples(images, torch.arange(12) % 3, torch.zeros(12, 4), torch.arange(12))
    prototypes = Prototypes(("a", "b", "c"), images[:3], torch.ones(3, 1, 32, 32))
    model = training.build_model(MODEL_CONFIG, prototypes).to(device)
    config = TrainingConfig(
        10, dict(type="Adam", lr=lr), batch_size=6, consistency=1, cuda_graph=cuda_graph
    )
    trained = training.train_model(model, [samples, samples], config, work_dir, seed=0)
    (path,) = work_dir.glob("*/vis_data/scalars.json")
    return trained, {
        key: value for key, value in json.loads(path.read_text()).items() if "loss" in key
    }


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_graphed_loop_matches_the_stock_weights_and_log(tmp_path, graphed_loop_on_cpu):
    expected, expected_losses = train_and_read_losses(tmp_path / "stock", "cpu", cuda_graph=False)
    trained, losses = train_and_read_losses(tmp_path / "graphed", "cpu")
    assert_same_weights(trained.state_dict(), expected.state_dict())
    assert losses == expected_losses and len(losses) == 5


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_graphed_loop_reports_divergence(tmp_path, graphed_loop_on_cpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # a stock config may have set it
    with pytest.raises(InputError, match="diverged, and nothing was saved"):
        train_and_read_losses(tmp_path / "graphed", "cpu", lr=1e12)
    assert not torch.backends.cudnn.benchmark


@pytest.mark.gpu
def test_cuda_graph_matches_the_eager_sign_losses(tmp_path, monkeypatch):
    _, expected = train_and_read_losses(tmp_path / "eager", "cuda", cuda_graph=False)
    calls, loss = [], VPE.loss
    monkeypatch.setattr(VPE, "loss", lambda *args: calls.append(1) or loss(*args))
    trained, losses = train_and_read_losses(tmp_path / "graphed", "cuda")
    assert losses == pytest.approx(expected, rel=1e-2, abs=1e-3)
    assert len(calls) == 3 and trained.prototypes.images.is_cpu
