from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from support import ROOT, assert_same_weights

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs import VPE
from mmseg_advstyle.signs.config import TrainingConfig, load_sign_config
from mmseg_advstyle.signs.training import (
    ConsistencyTarget,
    MixedBatchDataset,
    build_model,
    train_model,
)


def test_consistency_loss_covers_only_the_clean_images(monitor, splits):
    model, samples = monitor.model, splits.train[:6]
    model.jitter, model.prototype_rate, model.precision = None, 0, "fp32"
    target = ConsistencyTarget(model, 10.0)

    def compute_loss(images):
        return model.loss(images, samples.labels, 3, target)["loss_consistency"].item()

    assert compute_loss(samples.images) == pytest.approx(0, abs=1e-4)
    model.heads.weight.data *= 0.3
    loss = compute_loss(samples.images)
    assert loss > 0.01
    assert compute_loss(torch.cat([samples.images[:3], 255 - samples.images[3:]])) == loss


def test_mixed_batch_dataset_depends_only_on_the_index(splits):
    dataset = MixedBatchDataset([splits.train], TrainingConfig(5, {}), seed=1)
    assert torch.equal(dataset[4]["inputs"], dataset[4]["inputs"])
    assert not torch.equal(dataset[3]["inputs"], dataset[4]["inputs"])


def test_train_model_mixes_the_sample_sets(untrained_model, splits, tmp_path, monkeypatch):
    calls, compute_losses = [], VPE.loss
    monkeypatch.setattr(VPE, "loss", lambda *args: calls.append(args) or compute_losses(*args))
    sample_sets = [
        splits.train.replace_images(torch.full_like(splits.train.images, n)) for n in range(3)
    ]
    config = TrainingConfig(1, dict(type="SGD", lr=1e-9), 10, clean_share=0.2, consistency=7)
    train_model(untrained_model, [*sample_sets, splits.train[[]]], config, tmp_path, seed=0)
    ((_, images, _, clean_count, target),) = calls
    assert images[:, 0, 0, 0].tolist() == [0] * 2 + [1] * 4 + [2] * 4
    assert (clean_count, target.weight) == (2, 7)


def test_train_model_is_seeded_and_trains_a_copy(untrained_model, splits, tmp_path, capsys):
    config = TrainingConfig(3, dict(type="SGD", lr=1e-3), 4, consistency=1)
    initial_weight = untrained_model.heads.weight.clone()
    first, second = (
        train_model(untrained_model, [splits.train], config, tmp_path / name, 1) for name in "ab"
    )
    assert_same_weights(first.state_dict(), second.state_dict())
    assert not torch.equal(first.heads.weight, initial_weight)
    assert torch.equal(untrained_model.heads.weight, initial_weight)
    assert not capsys.readouterr().out


def test_train_model_reports_divergence(untrained_model, splits, tmp_path):
    config = TrainingConfig(3, dict(type="SGD", lr=1e30), 4)
    with pytest.raises(InputError, match="diverged"):
        train_model(untrained_model, [splits.train], config, tmp_path, 1)


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/signs/*.py")), ids=lambda p: p.stem)
def test_shipped_config_gives_finite_losses(path, prototypes):
    config = load_sign_config(path)
    images = F.interpolate(prototypes.images.float(), config.letterbox.size).byte()
    model = build_model(config.model, replace(prototypes, images=images))
    losses = model.loss(images[:2], torch.arange(2), 1, ConsistencyTarget(model, 1.0))
    assert {"loss_prototype", "loss_kl", "loss_consistency"} <= losses.keys()
    assert sum(losses.values()).isfinite()
