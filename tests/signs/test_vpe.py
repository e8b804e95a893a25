import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence

from mmseg_advstyle.signs.vpe import VPE
from mmseg_advstyle.signs.vpe import model as vpe
from mmseg_advstyle.signs.vpe.network import SpatialTransformer, build_decoder


def test_vpe_has_the_published_parameter_count():
    with torch.device("meta"):
        models = VPE(), VPE(transformers=(None, None))
    assert [round(sum(p.numel() for p in model.parameters()) / 1e6, 1) for model in models] == [
        22.3,
        15.7,
    ]


def test_spatial_transformer_starts_as_identity_and_learns():
    transformer, images = SpatialTransformer(3, 16, (4, 4, 4)), torch.rand(2, 3, 16, 16)
    torch.testing.assert_close(transformed := transformer(images), images)
    transformed.square().sum().backward()
    assert transformer.matrix.bias.grad.abs().sum() > 0


@pytest.mark.parametrize(("padding", "mode"), [("replicate", "replicate"), ("zeros", "constant")])
def test_decoder_stage_equals_upsampling_and_convolution(padding, mode):
    stage, feature_maps = build_decoder(16, (4, 4, 4), 2, padding)[-2:], torch.randn(2, 4, 5, 6)
    padded = F.pad(F.interpolate(feature_maps, scale_factor=2), (1, 1, 1, 1), mode)
    torch.testing.assert_close(
        stage(feature_maps), F.conv2d(padded, stage[1].weight, stage[1].bias)
    )


def test_vpe_losses_follow_their_formulas():
    logits, targets, mean, log_var = *torch.rand(2, 5, 3, 4, 4), *torch.randn(2, 5, 7)
    losses = vpe.compute_vpe_losses(logits, targets, mean, log_var)
    likelihood = Bernoulli(logits=logits, validate_args=False).log_prob(targets)
    torch.testing.assert_close(losses["loss_prototype"], -likelihood.sum() / 5)
    divergence = kl_divergence(Normal(mean, (log_var / 2).exp()), Normal(0, 1))
    torch.testing.assert_close(losses["loss_kl"], divergence.sum() / 5)
    expected = 4 * kl_divergence(Categorical(logits=log_var / 2), Categorical(logits=mean / 2))
    torch.testing.assert_close(vpe.compute_consistency_loss(mean, log_var), expected)


def test_vpe_flips_input_and_target_but_not_the_class_loss(monitor, monkeypatch):
    model, recorded = monitor.model, {}
    model.paired, model.jitter, model.precision = dict(flip=1.0), None, "fp32"
    model.encoder.register_forward_pre_hook(lambda _, inputs: recorded.update(views=inputs[0]))
    monkeypatch.setattr(
        vpe, "compute_vpe_losses", lambda _, targets, *args: recorded.update(t=targets) or {}
    )
    images, labels = model.prototypes.images, torch.tensor([1, 0, 2, 3])
    model.prototype_rate = 0
    loss = model.loss(images[labels], labels.roll(1))["loss_class"]
    torch.testing.assert_close(recorded["views"][:4], model.prepare(images[labels]).flip(3))
    torch.testing.assert_close(recorded["t"], model.prepare(images[labels.roll(1)]).flip(3))
    logits = -(torch.cdist(model.embed(images[labels]), model.embed(images)) ** 2) / 8
    torch.testing.assert_close(loss, 300 * F.cross_entropy(logits, labels.roll(1)))


def test_vpe_range_normalization_undoes_uniform_fading(monitor):
    images = torch.randint(100, (2, 3, 24, 24), dtype=torch.uint8)
    torch.testing.assert_close(
        monitor.model.prepare(images + 120), monitor.model.prepare(2 * images)
    )
