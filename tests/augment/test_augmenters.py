from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS
from support import MEAN, STD, make_images, make_random_image, save_image

from mmseg_advstyle.augment import (
    AdvPixel,
    AdvStyle,
    Augmenter,
    AugmenterChain,
    ContrastStretch,
    CrossStyle,
    MixStyle,
    RandAdvStyle,
    RandStyle,
)
from mmseg_advstyle.augment.rand_style import RandStyleTransform
from mmseg_advstyle.errors import InputError

AUGMENTERS = [
    name
    for name, value in MODELS.module_dict.items()
    if isinstance(value, type) and issubclass(value, Augmenter)
]


def compute_style(images):
    return images.mean((2, 3), keepdim=True), (images.var((2, 3), keepdim=True) + 1e-5).sqrt()


def compute_content(images):
    mu, sigma = compute_style(images)
    return (images - mu) / sigma


def make_varied_images(image_count):
    return make_images(image_count, (8, 8)) * (1 + torch.rand(image_count, 3, 1, 1)) + torch.randn(
        image_count, 3, 1, 1
    )


@pytest.mark.parametrize("name", AUGMENTERS)
@pytest.mark.parametrize(
    "images", [make_images(3), torch.zeros(2, 3, 8, 8), make_images(2).bfloat16()]
)
def test_augmenter_returns_valid_detached_images(name, images):
    save_image(Path("data/style_references/a.png"), make_random_image())
    arguments = dict(augmenters=[dict(type="AdvStyle")]) if name == "AugmenterChain" else {}
    augmenter = MODELS.build(dict(type=name, mean=MEAN, std=STD, **arguments))
    inputs = images.clone().requires_grad_()
    result = augmenter(inputs, lambda batch: 50 * batch.square().mean((1, 2, 3)))
    assert (result.shape, result.dtype, result.requires_grad) == (images.shape, images.dtype, False)
    assert torch.equal(inputs, images)
    pixels = result * torch.tensor(STD).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1)
    assert -0.005 < pixels.min() <= pixels.max() < 1.005


def test_rand_style_adds_gaussian_noise_to_both_statistics():
    images = make_images(2)
    torch.manual_seed(3)
    result = RandStyle(0.2, clamp=False)(images)
    torch.manual_seed(3)
    mu, sigma = (value + 0.2 * torch.randn(2, 3, 1, 1) for value in compute_style(images))
    torch.testing.assert_close(result, compute_content(images) * sigma + mu)


@pytest.mark.parametrize("scale", [1.0, 1e-30])
def test_rand_adv_style_steps_a_fixed_length_from_a_random_start(scale):
    images, target = make_images(3), torch.randn(3, 3, 32, 40)
    mean, std = (torch.tensor(value).view(3, 1, 1) for value in (MEAN, STD))

    def objective(batch):
        return (batch - target).square().mean((1, 2, 3))

    def apply_style(pixel_style):  # in pixels from 0 to 1, so the range is 1
        return (
            (compute_content(images) * pixel_style[1] + pixel_style[0]).clamp(0, 1) - mean
        ) / std

    torch.manual_seed(3)
    result = RandAdvStyle(0.2, 0.05, mean=MEAN, std=STD)(images, lambda b: scale * objective(b))
    torch.manual_seed(3)
    mu, sigma = compute_style(images)
    start = torch.stack([mu * std + mean, sigma * std]) + 0.2 * torch.randn(2, 3, 3, 1, 1)
    (gradient,) = torch.autograd.grad(objective(apply_style(start.requires_grad_())).sum(), start)
    step = 0.05 * gradient / gradient.square().mean((0, 2), keepdim=True).sqrt()
    torch.testing.assert_close(result, apply_style(start + step), atol=1e-4, rtol=0)


def test_rand_adv_style_is_the_identity_without_a_gradient():
    images = make_images(2)
    result = RandAdvStyle(0, 1, mean=MEAN, std=STD)(images, lambda batch: 0 * batch.sum((1, 2, 3)))
    torch.testing.assert_close(result, images)


def test_rand_style_transform_matches_the_augmenter():
    image = np.random.default_rng(0).integers(256, size=(8, 9, 3), dtype=np.uint8)
    torch.manual_seed(3)
    result = RandStyleTransform(0.5, std=50.0, prob=1.0)({"img": image})["img"]
    torch.manual_seed(3)
    images = torch.from_numpy(image).permute(2, 0, 1)[None] / 50
    expected = (RandStyle(0.5, clamp=False)(images)[0] * 50).clamp(0, 255).permute(1, 2, 0).numpy()
    assert result.dtype == np.uint8
    assert np.abs(result - expected).max() < 0.51 < np.abs(expected - image).mean()


def test_cross_style_applies_a_derangement():
    images = make_varied_images(6)
    result = CrossStyle(clamp=False)(images)
    original_styles, augmented_styles = (
        torch.cat(compute_style(batch), 1).flatten(1) for batch in (images, result)
    )
    source_indices = torch.cdist(augmented_styles, original_styles).argmin(1)
    assert (
        sorted(source_indices.tolist()) == list(range(6))
        and (source_indices != torch.arange(6)).all()
    )
    torch.testing.assert_close(augmented_styles, original_styles[source_indices], atol=1e-4, rtol=0)
    torch.testing.assert_close(compute_content(result), compute_content(images), atol=1e-4, rtol=0)


def test_mix_style_mixes_both_statistics_with_one_beta_weight():
    images, weights = make_varied_images(2), []
    original = torch.cat(compute_style(images), 1).flatten(1)
    for _ in range(400):
        mixed = torch.cat(compute_style(MixStyle(clamp=False)(images)), 1).flatten(1)
        direction = original.flip(0) - original
        weight = ((mixed - original) * direction).sum(1) / direction.square().sum(1)
        torch.testing.assert_close(mixed, original + weight[:, None] * direction, atol=1e-4, rtol=0)
        weights += weight.tolist()
    assert min(weights) > -1e-4 and max(weights) < 1 + 1e-4
    assert np.var(weights) == pytest.approx(1 / (4 * (2 * 0.1 + 1)), abs=0.015)  # of Beta(0.1, 0.1)


def test_adv_pixel_steps_along_the_sign_of_the_gradient():
    images, gradient = make_images(2), torch.randn(2, 3, 32, 40)
    result = AdvPixel(0.1, clamp=False)(images, lambda batch: (batch * gradient).mean((1, 2, 3)))
    torch.testing.assert_close(result, images + 0.1 * gradient.sign())


@pytest.mark.parametrize("augmenter_type", [MixStyle, CrossStyle])
def test_style_exchange_rejects_a_single_image(augmenter_type):
    with pytest.raises(InputError, match="at least two"):
        augmenter_type(clamp=False)(make_images(1))


def convert_to_pixels(images):
    return images * torch.tensor(STD).view(3, 1, 1) + torch.tensor(MEAN).view(3, 1, 1)


def compute_gray_level_step(augmenter, images, objective):
    """Return the change of the style before the clamp, (B, 6), in gray levels."""
    mu, sigma = compute_style(images)
    context = dict(images=images, content=compute_content(images), objective=objective)
    new_mu, new_sigma = augmenter.propose(mu, sigma, **context)
    return 255 * torch.cat([new_mu - mu, new_sigma - sigma], 1).flatten(1) * torch.tensor(STD * 2)


@pytest.mark.parametrize("scale", [1.0, 1e-30])
def test_auto_gamma_steps_along_the_gradient_in_pixel_units(scale):
    images, target = make_images(3), torch.rand(3, 3, 32, 40) ** 2
    step = compute_gray_level_step(
        AdvStyle("auto", step_range=(20, 20), mean=MEAN, std=STD),
        images,
        lambda batch: scale * (convert_to_pixels(batch) - target).square().mean((1, 2, 3)),
    )
    style = torch.cat(compute_style(convert_to_pixels(images)), 1).requires_grad_()
    (style[:, :3] + style[:, 3:] * compute_content(images) - target).square().sum().backward()
    expected = 20 * 6**0.5 * torch.nn.functional.normalize(style.grad.flatten(1))
    torch.testing.assert_close(step, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("augmenter_type", [AdvStyle, RandStyle])
def test_auto_step_sizes_are_log_uniform(augmenter_type):
    augmenter, images = augmenter_type("auto", mean=MEAN, std=STD), make_images(2000, (3, 3))
    step = compute_gray_level_step(augmenter, images, lambda batch: batch.sum((1, 2, 3)))
    quantiles = step.square().mean(1).sqrt().quantile(torch.tensor([0, 1 / 3, 2 / 3, 1]))
    assert quantiles.tolist() == pytest.approx([8, 32, 128, 512], rel=0.15)


def test_contrast_stretch_equals_a_clamp_of_the_normalized_image():
    images = make_images(2)
    result = convert_to_pixels(ContrastStretch(mean=MEAN, std=STD)(images))
    torch.testing.assert_close(result, images.clamp(0, 1))
    result = convert_to_pixels(ContrastStretch(-1, 1, mean=MEAN, std=STD)(images))
    torch.testing.assert_close(result, (images.clamp(-1, 1) + 1) / 2)


def test_augmenter_chain_applies_its_augmenters_in_order():
    images, gradient = make_images(2), torch.randn(2, 3, 32, 40)
    augmenters = [dict(type="AdvPixel", step=0.1), dict(type="ContrastStretch")]
    chain = AugmenterChain(augmenters, mean=MEAN, std=STD)
    result = chain(images, lambda batch: (batch * gradient).mean((1, 2, 3)))
    expected = (images + 0.1 * gradient.sign()).clamp(0, 1)
    torch.testing.assert_close(convert_to_pixels(result), expected)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (dict(type="AdvStyle", gamma="Auto"), "gamma must be at least 0, or 'auto', got 'Auto'"),
        (dict(type="AdvStyle", gamma="auto", clamp=False), "clamp must be True"),
        (dict(type="RandStyle", deviation="auto", step_range=8), r"must be \(low, high\)"),
        (dict(type="ContrastStretch", mean=0.0, std=1.0), r"black \(0\) and white \(1\), got 0"),
        (dict(type="AugmenterChain", augmenters=[]), "non-empty list"),
        (dict(type="SpectrumMatching", invariant_bands=(2, 64)), r"last < 64, got \(2, 64\)"),
    ],
)
def test_augmenter_rejects_an_invalid_argument(config, message):
    with pytest.raises(InputError, match=message):
        MODELS.build(config, default_args=dict(mean=MEAN, std=STD))
