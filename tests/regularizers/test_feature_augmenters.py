import pytest
import torch
from support import build_tiny_segmentor, make_images, make_labels
from torch import nn

from mmseg_advstyle.core.structures import TrainingBatch
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.regularizers import DSU, EFDMix


def compute_dsu(features):
    mu = features.mean((2, 3), keepdim=True)
    sigma = (features.var((2, 3), keepdim=True) + 1e-6).sqrt()
    new_mu = mu + torch.randn_like(mu) * (mu.var(0) + 1e-6).sqrt()
    new_sigma = sigma + torch.randn_like(sigma) * (sigma.var(0) + 1e-6).sqrt()
    return (features - mu) / sigma * new_sigma + new_mu


def compute_efd_mix(features):
    partners, values = torch.randperm(len(features)), features.flatten(2)
    alpha = features.new_full((len(features), 1, 1), 0.5)
    weight = torch.distributions.Beta(alpha, alpha).sample()
    ranks = (values[..., None] > values[..., None, :]).sum(3)
    matched = values[partners].sort().values.gather(2, ranks)
    return (values + weight * (matched - values.detach())).view(features.shape)


@pytest.mark.parametrize(
    ("method", "compute_expected"), [(DSU(), compute_dsu), (EFDMix(0.5), compute_efd_mix)]
)
def test_feature_augmenter_matches_its_formula_and_gradient(method, compute_expected):
    features = 0.01 * torch.randn(5, 3, 4, 6, dtype=torch.float64)
    features = features.contiguous(memory_format=torch.channels_last).requires_grad_()
    results = []
    for function in (method.perturb_features, compute_expected):
        torch.manual_seed(1)
        output = function(features)
        results.append((output, *torch.autograd.grad(output.sin().square().sum(), features)))
    torch.testing.assert_close(*results)
    assert (results[0][0] - features).abs().mean() > 1e-4
    assert results[0][0].is_contiguous(memory_format=torch.channels_last)


def test_feature_augmenter_applies_with_its_probability_in_the_training_pass_only():
    model, method = nn.Sequential(nn.Identity()), DSU(layers=["0"], prob=0.25)
    method.bind(model)
    batch, changed_count = TrainingBatch(make_images(2, (2, 2)), torch.zeros(2)), 0
    for _ in range(200):
        with method.recorder.record(batch):
            changed_count += not torch.equal(model(batch.images), batch.images)
        assert model(batch.images) is batch.images
    assert changed_count == pytest.approx(50, abs=18)


@pytest.mark.parametrize(
    ("arguments", "image_count", "message"),
    [
        ({}, 1, "at least two images in each pass, got 1"),
        (dict(layers=["backbone"]), 2, r"\(B, C, H, W\), got tuple"),
        (dict(layers="backbone.layer1"), 2, "non-empty list"),
    ],
)
def test_feature_augmenter_rejects_invalid_input(arguments, image_count, message):
    options = {"model.augmenter": None, "model.regularizers": [dict(type="DSU", **arguments)]}
    with pytest.raises(InputError, match=message):
        model = build_tiny_segmentor(**options).train()
        model.loss(make_images(image_count), make_labels(image_count))
