import pytest
import torch
import torch.nn.functional as F
from support import MEAN, STD, build_tiny_segmentor, make_data_samples, make_images, make_labels
from torch import nn

from mmseg_advstyle.augment import AdvStyle, probing
from mmseg_advstyle.errors import InputError


def compute_reference_step(model, images, labels, gamma, clamp):
    """Apply the paper's formula to one image at a time."""
    model.eval()
    result = []
    for image, label in zip(images.split(1), labels.split(1)):
        mu = image.mean((2, 3), keepdim=True)
        sigma = (image.var((2, 3), unbiased=True, keepdim=True) + 1e-5).sqrt()
        content = (image - mu) / sigma
        mu, sigma = mu.requires_grad_(), sigma.requires_grad_()
        logits = model(content * sigma + mu, mode="tensor")
        logits = F.interpolate(logits, label.shape[1:], mode="bilinear", align_corners=True)
        F.cross_entropy(logits, label, ignore_index=255).backward()
        augmented = content * (sigma + gamma / 4 * sigma.grad) + (mu + gamma / 4 * mu.grad)
        if clamp:
            mean, std = (
                torch.tensor(values, dtype=images.dtype).view(3, 1, 1) for values in (MEAN, STD)
            )
            augmented = ((augmented * std + mean).clamp(0, 1) - mean) / std
        result.append(augmented.detach())
    return torch.cat(result)


@pytest.mark.parametrize("clamp", [True, False])
def test_adv_style_matches_the_formula(clamp):
    model = (
        build_tiny_segmentor(**{"model.augmenter": dict(gamma=30.0, clamp=clamp)}).double().train()
    )
    images, labels = make_images(3).double(), make_labels(3)
    actual = model.augment_images(images, make_data_samples(labels))
    expected = compute_reference_step(model, images, labels, 30.0, clamp)
    assert (expected - images).abs().mean() > 1e-2
    assert (
        expected - compute_reference_step(model, images, labels, 30.0, not clamp)
    ).abs().max() > 1e-2
    torch.testing.assert_close(actual, expected, atol=1e-6, rtol=0)


def test_adv_style_is_independent_of_batch_size():
    model, images, labels = build_tiny_segmentor().train(), make_images(5), make_labels(5)
    batch_of_5, batch_of_2 = (
        model.augment_images(images, make_data_samples(labels)),
        model.augment_images(images[:2], make_data_samples(labels[:2])),
    )
    assert (batch_of_2 - images[:2]).abs().mean() > 1e-3
    torch.testing.assert_close(batch_of_5[:2], batch_of_2, atol=1e-5, rtol=0)


def test_adv_style_keeps_its_direction_in_bf16():
    model, images, labels = (
        build_tiny_segmentor(**{"model.augmenter.clamp": False}),
        make_images(4),
        make_data_samples(make_labels(4)),
    )
    reference = model.augment_images(images, labels) - images
    with torch.autocast("cpu", dtype=torch.bfloat16):
        actual = model.augment_images(images, labels) - images
    assert actual.dtype == torch.float32
    assert F.cosine_similarity(reference.flatten(), actual.flatten(), 0) > 0.95


def test_adv_style_avoids_fp16_underflow():
    images = make_images(1, (768, 768))

    def objective(batch, dtype):
        return (batch.to(dtype) * 0.01).float().mean((1, 2, 3))  # 6e-9 for each pixel

    augmenter = AdvStyle(400.0, clamp=False)
    reference, actual = (
        augmenter(images, lambda b, d=d: objective(b, d)) - images
        for d in (torch.float32, torch.half)
    )
    assert reference.mean() == pytest.approx(1 / 3, rel=1e-3)
    torch.testing.assert_close(actual, reference, atol=5e-3, rtol=0)


def test_adv_style_skips_only_the_image_that_overflows():
    images, scale = make_images(2), torch.tensor([float("inf"), 1.0])
    result = AdvStyle(clamp=False)(images, lambda batch: batch.mean((1, 2, 3)) * scale)
    torch.testing.assert_close(result[0], images[0])
    assert (result[1] - images[1]).mean() == pytest.approx(0.25, rel=1e-3)


def test_augment_images_restores_the_model_state():
    model = build_tiny_segmentor(
        **{"model.backbone.frozen_stages": 1, "model.backbone.with_cp": True}
    ).train()
    model.decode_head.project.eval()  # frozen by the user

    def get_state():
        flags = (
            [module.training for module in model.modules()],
            [parameter.requires_grad for parameter in model.parameters()],
        )
        return flags, [buffer.tolist() for buffer in model.buffers()]

    initial_state = get_state()
    model.augment_images(make_images(2), make_data_samples(make_labels(2)))
    assert get_state() == initial_state
    assert model.backbone.layer2[0].with_cp
    assert all(parameter.grad is None for parameter in model.parameters())


def test_adv_style_increases_the_loss_in_a_plain_loop():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    images, labels = make_images(4), torch.arange(4)

    def objective(batch):
        return F.cross_entropy(model(batch), labels, reduction="none")

    with torch.no_grad(), probing(model):
        augmented = AdvStyle(mean=MEAN, std=STD)(images, objective)
        assert (objective(augmented) > objective(images)).all()
    assert not augmented.requires_grad


def test_augmenter_clamp_keeps_the_range_of_the_clean_image():
    images = make_images(2, channels=1) * 100  # 16-bit data under an 8-bit range
    result = AdvStyle(0.0, mean=0, std=1, pixel_range=(0, 255))(images, lambda b: b.mean((1, 2, 3)))
    torch.testing.assert_close(result, images, atol=0.01, rtol=0)


def test_augmenter_rejects_invalid_arguments():
    with pytest.raises(InputError, match="one loss for each image"):
        AdvStyle(clamp=False)(make_images(2), lambda batch: batch.mean())
    with pytest.raises(InputError, match="mean and std"):
        AdvStyle()
    with pytest.raises(InputError, match="floating-point"):
        AdvStyle(clamp=False)(torch.zeros(1, 3, 4, 4, dtype=torch.uint8))
