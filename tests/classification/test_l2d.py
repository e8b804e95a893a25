"""L2D against its formulas."""

import math

import pytest
import torch
import torch.nn.functional as F
from classification_support import assert_same_gradients, build_classifier, load_small_config
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from mmseg_advstyle.classification.methods import l2d


def test_l2d_losses_match_the_formulas():
    generated, clean, mean, log_variance = torch.randn(4, 6, 5, dtype=torch.float64)
    generated.requires_grad_()
    y = torch.tensor([0, 0, 0, 2, 2, 5])  # some classes are absent, and one has a single image

    values = []
    for label in y.unique():
        points, n = torch.cat([generated[y == label], clean[y == label]]), int((y == label).sum())
        squared_distances = (points[:, None] - points).square().sum(2)
        bandwidth = squared_distances.detach().sum() / (4 * n * n - 2 * n)
        k = sum((-squared_distances / (bandwidth * 2.0**power)).exp() for power in range(-2, 3))
        values.append(k[:n, :n].mean() + k[n:, n:].mean() - 2 * k[:n, n:].mean())
    assert_same_gradients(l2d.compute_class_mmd(generated, clean, y), sum(values) / 3, [generated])

    normalized, labels, values = F.normalize(torch.cat([generated, clean]), dim=1), y.repeat(2), []
    for i in range(12):
        terms = {j: (normalized[i] @ normalized[j] / 0.07).exp() for j in range(12) if j != i}
        log_probs = [
            (terms[j] / sum(terms.values())).log() for j in terms if labels[j] == labels[i]
        ]
        values.append(-sum(log_probs) / len(log_probs))
    assert_close(
        l2d.compute_contrastive_loss(torch.cat([generated, clean]), labels), sum(values) / 12
    )

    permutation, gaussian = (
        torch.randperm(6),
        torch.distributions.Normal(mean, (log_variance / 2).exp()),
    )
    bound = (gaussian.log_prob(generated) - gaussian.log_prob(generated[permutation])).sum(1).mean()
    assert_close(l2d.compute_club_bound(mean, log_variance, generated, permutation), bound)


def test_l2d_generator_matches_the_formula():
    generator, x = l2d.Generator(20), torch.randn(2, 3, 20, 20)
    state = generator.state_dict()
    total = F.conv2d(x, state["colour_w"], state["colour_b"]).tanh()
    for k in (5, 9, 13, 17):
        content = F.instance_norm(F.conv2d(x, state[f"a{k}_w"], state[f"a{k}_b"]))
        styled = content * state[f"scale{k}"] + state[f"shift{k}"]
        total += F.conv_transpose2d(styled, state[f"b{k}_w"], state[f"b{k}_b"]).tanh()
        assert state[f"a{k}_w"].abs().max() == pytest.approx(1 / math.sqrt(3 * k * k), rel=0.05)
    assert_close(generator(x, {}), total / 5)
    assert not torch.allclose(generator(x), generator(x), atol=0.01)  # new convolutions per call


def test_l2d_updates_the_generator_before_the_classifier_loss(pacs, monkeypatch):
    model = build_classifier(
        load_small_config("pacs_l2d_advstyle", pacs), **{"model.generator_lr": 50.0}
    ).train()
    x, y = torch.randn(4, 3, 24, 24), torch.tensor([0, 0, 1, 2])
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    monkeypatch.setattr(torch, "randperm", lambda n, device: torch.arange(n).roll(1))
    head, mean, std = model.head, model.data_preprocessor.mean, model.data_preprocessor.std

    def compute_embeddings(generated, *others):
        diversified = 0.6 * (255 * generated.sigmoid() - mean) / std + 0.4 * x
        pooled = model.extract_feat(torch.cat([diversified, x, *others]))[0]
        m, v = F.leaky_relu(head.mean(pooled)), head.log_variance(pooled).relu()
        return m + 0.2 * (v / 2).exp(), m[4:8], v[4:8]

    scale = model.generator.scale9.clone().requires_grad_()
    z, m, v = compute_embeddings(model.generator(x, dict(scale9=scale)))
    generator_loss = l2d.compute_class_mmd(z[:4], z[4:], y) + 0.1 * l2d.compute_club_bound(
        m, v, z[:4], torch.arange(4).roll(1)
    )
    step = 50 * torch.autograd.grad(generator_loss, scale)[0]
    outputs = {}
    model.generator.register_forward_hook(lambda _, __, output: outputs.update(generated=output))
    model.augmenter.register_forward_hook(lambda _, __, output: outputs.update(augmented=output))
    losses = model.loss(x, y)
    assert step.abs().max() > 0.01
    assert_close(model.generator.scale9, scale - step, atol=1e-3, rtol=0)
    assert all(weight.grad is None for weight in model.parameters())

    z, m, v = compute_embeddings(outputs["generated"], outputs["augmented"])
    expected = cross_entropy(head.fc(z[:8]), y.repeat(2)) + cross_entropy(head.fc(z[8:]), y)
    expected += (
        l2d.compute_contrastive_loss(z[:8], y.repeat(2)) + ((m - z[:4]) ** 2 / v.exp() + v).mean()
    )
    assert_close(model.parse_losses(losses)[0], expected)
