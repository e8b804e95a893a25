import pytest
import torch
from support import (
    build_tiny_segmentor,
    build_tiny_vit,
    make_data_samples,
    make_images,
    make_labels,
)
from torch import nn

from mmseg_advstyle.engine.gradient_reuse import is_mode_invariant

ADVSTYLE_OPTIONS = {"model.augmenter": dict(type="AdvStyle", gamma=30)}


def run_step(model, scale=1.0):
    losses = model.train().loss(make_images(3).double(), make_data_samples(make_labels(3)))
    (scale * model.parse_losses(losses)[0]).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    return {key: losses[key] for key in ("decode.loss_ce", "style_step")}, gradients


@pytest.mark.parametrize(
    "augmenter", [ADVSTYLE_OPTIONS, {"model.augmenter": dict(type="AdvPixel")}]
)
def test_gradient_reuse_matches_the_regular_step_with_fewer_passes(augmenter):
    reusing_model, regular_model = (build_tiny_vit(**augmenter).double() for _ in range(2))
    regular_model.mean_loss_key = None
    results = [run_step(model, scale=0.3) for model in (reusing_model, regular_model)]
    assert results[0][0]["style_step"] > 0
    torch.testing.assert_close(*results)
    batch_sizes = []
    for model in (reusing_model, regular_model):
        model.backbone.register_forward_pre_hook(
            lambda _, inputs: batch_sizes.append(len(inputs[0]))
        )
        run_step(model)
    assert batch_sizes == [3, 3, 3, 6]


def test_gradient_reuse_skips_batch_norm_and_keeps_its_statistics():
    checked_model, unchecked_model = (
        build_tiny_segmentor().double(),
        build_tiny_segmentor().double(),
    )
    checked_model.mean_loss_key, unchecked_model.mean_loss_key = "decode.loss_ce", None
    torch.testing.assert_close(run_step(checked_model), run_step(unchecked_model), rtol=0, atol=0)
    torch.testing.assert_close(
        checked_model.state_dict(), unchecked_model.state_dict(), rtol=0, atol=0
    )


class ModeDependentLayer(nn.Module):
    def forward(self, x):
        return x + self.training


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        (nn.LayerNorm(4), True),
        (nn.Dropout(0.0), True),
        (nn.BatchNorm1d(4).eval(), True),
        (nn.BatchNorm1d(4), False),
        (nn.Dropout(1e-12), False),  # it almost never changes the output
        (ModeDependentLayer(), False),
    ],
)
def test_is_mode_invariant_classifies_layers(layer, expected):
    model, x = nn.Sequential(nn.Linear(4, 4), layer), torch.randn(5, 4)
    state = torch.get_rng_state()
    assert is_mode_invariant(model, lambda: model(x)) == expected
    assert torch.equal(state, torch.get_rng_state())


def test_is_mode_invariant_leaves_no_weight_in_the_autocast_cache():
    model, x = nn.Linear(4, 4), torch.randn(5, 4)
    cache_states = []

    def run_forward():
        cache_states.append(torch.is_autocast_cache_enabled())
        return model(x)

    with torch.autocast("cpu", torch.bfloat16):
        assert is_mode_invariant(model, run_forward)
        model(x).sum().backward()
    assert cache_states == [False, False] and model.weight.grad.abs().sum() > 0
