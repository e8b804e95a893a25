"""ADA, ME-ADA and M-ADA against their formulas."""

import copy

import pytest
import torch
import torch.nn.functional as F
from classification_support import (
    build_classifier,
    make_digit_batch,
)
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from mmseg_advstyle.classification.methods.adversarial_pool import Pool, PoolClassifier
from mmseg_advstyle.classification.methods.m_ada import AutoEncoder


def run_reference_ascent(model, x, y, steps, compute_extra_term):
    """Run the published ascent, on the means over one batch."""
    z, perturbed = model.backbone(x)[0].detach(), x
    for _ in range(steps):
        perturbed = perturbed.detach().requires_grad_()
        embedding = model.backbone(perturbed)[0]
        logits = model.head.fc(embedding)
        objective = (
            cross_entropy(logits, y)
            - model.gamma * F.mse_loss(embedding, z)
            + compute_extra_term(perturbed, logits)
        )
        perturbed = perturbed + 100 * torch.autograd.grad(objective, perturbed)[0]
    return perturbed.detach()


def build_pool_model(name, **options):
    """Build a model whose steps are large enough to resolve each term in float16."""
    settings = dict(steps=3, step_size=100.0, gamma=300.0, reference_batch=4, **options)
    model = build_classifier(name, **{f"model.{key}": value for key, value in settings.items()})
    model.head.fc.weight.data *= 20
    model.is_scheduled = True
    x, y = make_digit_batch(4)
    return model, x.half().float(), y


@pytest.mark.parametrize("name", ["digits_ada", "digits_meada"])
def test_ada_and_me_ada_ascend_on_their_objectives(name):
    model, x, y = build_pool_model(name)
    eta = 10 if "meada" in name else 0
    expected = run_reference_ascent(
        model,
        x,
        y,
        3,
        lambda _, s: eta * torch.distributions.Categorical(logits=s).entropy().mean(),
    )
    assert expected.min() < 0 and (expected - x).abs().max() > 0.05
    order = torch.randperm(4, generator=torch.manual_seed(5))
    torch.manual_seed(5)
    generated = model.generate_round(Pool(x.half(), y), 4)
    assert_close(
        generated.images.float(),
        (expected.clamp(0, 1) if eta else expected)[order],
        atol=2e-3,
        rtol=1e-3,
    )
    assert torch.equal(generated.labels, y[order])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("ada", [10000] * 6), ("meada", [10000, 20000, 40000]), ("mada", [10000, 5000, 3333])],
)
def test_pool_rounds_have_the_published_sizes(name, sizes):
    model, actual = build_classifier(f"digits_{name}"), []
    for _ in range(model.rounds):
        actual.append(model.compute_round_size(10000, actual))
    assert actual == sizes


def test_ada_samples_the_pool_in_proportion_to_its_size(monkeypatch):
    model = build_classifier("digits_ada")
    model.source_size = 10
    model.append_samples(Pool(torch.ones(30, 1, 1, 1).half(), torch.ones(30).long()))
    monkeypatch.setattr(PoolClassifier, "compute_losses", lambda _, batch: batch)
    batch = model.loss(torch.zeros(4000, 1, 1, 1), torch.zeros(4000).long())
    assert torch.equal(batch.images.flatten().long(), batch.targets)
    assert batch.images.mean() == pytest.approx(0.75, abs=0.03)


def test_m_ada_ascends_away_from_the_reconstruction():
    model, x, y = build_pool_model("digits_mada", encoder_epochs=2, beta=2e5)
    model.train_auto_encoder(x)
    reconstruct = model.reconstruct_images
    expected = run_reference_ascent(
        model,
        x,
        y,
        3,
        lambda perturbed, _: 2e5 * F.mse_loss(reconstruct(perturbed), reconstruct(x)),
    )
    assert (expected - run_reference_ascent(model, x, y, 3, lambda *_: 0)).abs().max() > 0.02
    assert_close(
        model.generate_adversarial_samples(Pool(x.half(), y)).images.float(),
        expected,
        atol=2e-3,
        rtol=1e-3,
    )


def test_m_ada_mixes_the_source_with_earlier_rounds(monkeypatch):
    model, training_sets = build_classifier("digits_mada"), []
    monkeypatch.setattr(
        model, "train_auto_encoder", lambda x: training_sets.append(x.flatten().tolist())
    )
    monkeypatch.setattr(
        model, "generate_adversarial_samples", lambda pool: Pool(pool.images + 1, pool.labels)
    )
    source = Pool(torch.zeros(36, 1, 1, 1), torch.zeros(36))
    for count in (36, 18, 12):
        model.append_samples(model.generate_round(source, count))
    first_round, second_round, third_round = (
        round_images.flatten().tolist() for round_images in model.pool.images.split([36, 18, 12])
    )
    assert (first_round, second_round, third_round.count(1)) == ([1] * 36, [1] * 9 + [2] * 9, 4)
    assert training_sets == [[0] * 36, first_round, second_round]


def test_auto_encoder_losses_match_the_formula():
    network, x, prior = AutoEncoder(6), torch.rand(5, 6), torch.randn(5, 20)
    density = torch.distributions.Normal(0, 1).log_prob(prior).sum(1, keepdim=True)
    network.critic[2].bias.data += 28  # cancels the density, so that both terms contribute
    real, fake = ((network.critic(z) + density).sigmoid() for z in (prior, network.encoder(x)))
    loss = F.binary_cross_entropy(network(x), x, reduction="sum") - 100 * fake.log().mean()
    critic = -100 * (real.log() + (1 - fake).log()).mean()
    assert_close(network.compute_losses(x, prior), (loss, critic), rtol=1e-3, atol=0)
    initial_error = F.mse_loss(network(x), x)
    network.train_on_pixels(x, 40, 5)
    assert F.mse_loss(network(x), x) < 0.9 * initial_error


def test_m_ada_meta_update_has_the_second_order_term():
    model, x, y = build_pool_model("digits_mada", inner_lr=0.01)
    generated = Pool((1 - x[:1]).half(), y[1:2])
    model.append_samples(generated)
    weights = list(model.parameters())
    actual = torch.autograd.grad(model.parse_losses(model.loss(x, y))[0], weights)

    # d/dw L2(w - a g(w)) = (1 - a H) dL2/dw', with H the Hessian of L1.
    source_gradients = torch.autograd.grad(cross_entropy(model(x), y), weights, create_graph=True)
    updated = copy.deepcopy(model)
    for weight, gradient in zip(updated.parameters(), source_gradients):
        weight.data -= 0.01 * gradient.detach()
    loss = cross_entropy(updated(generated.images.float()), generated.labels)
    pool_gradients = torch.autograd.grad(loss, list(updated.parameters()))
    hessian_products = torch.autograd.grad(source_gradients, weights, pool_gradients)
    expected = [
        (a + b - 0.01 * c) / 2
        for a, b, c in zip(source_gradients, pool_gradients, hessian_products)
    ]
    assert_close(list(actual), expected, atol=1e-4, rtol=1e-3)
