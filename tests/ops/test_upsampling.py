"""Upsampling by matrix products, and the loss that uses it, against ``F.interpolate``."""

import pytest
import torch
import torch.nn.functional as F
from support import make_labels

from mmseg_advstyle.ops import upsampling
from mmseg_advstyle.ops.geometry import resize_labels
from mmseg_advstyle.ops.losses import compute_cross_entropy_sums

SIZES = [
    ((8, 10), (32, 40)),
    ((7, 5), (45, 18)),
    ((1, 1), (9, 9)),
    ((9, 9), (9, 9)),
    ((12, 9), (5, 4)),
]
parametrize_sizes = pytest.mark.parametrize(
    ("input_size", "size", "align_corners"),
    [(*pair, flag) for pair in SIZES for flag in (True, False)],
)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(upsampling, "_CPU_CHUNK_ELEMENTS", 0)
    monkeypatch.setattr(upsampling, "_MIN_CHUNK_ROWS", 7)


def upsample(tensor, size, align_corners):
    return F.interpolate(tensor, size, mode="bilinear", align_corners=align_corners)


@parametrize_sizes
def test_cross_entropy_sums_match_full_resolution_loss_and_gradient(
    input_size, size, align_corners
):
    logits = (5 * torch.randn(2, 6, *input_size)).double().requires_grad_()
    labels = make_labels(2, size)
    sums, counts = compute_cross_entropy_sums(logits, labels, align_corners)
    upsampled = upsample(logits, size, align_corners)
    expected = F.cross_entropy(upsampled, labels, ignore_index=255, reduction="none").sum((1, 2))
    torch.testing.assert_close(sums, expected)
    assert counts.tolist() == [(label != 255).sum() for label in labels]
    weights = torch.tensor([0.3, 2.0]).double()
    gradients = (torch.autograd.grad(losses @ weights, logits) for losses in (sums, expected))
    torch.testing.assert_close(*gradients)


def test_cross_entropy_sums_treat_one_channel_as_binary():
    logits, labels = torch.randn(1, 1, 6, 6), torch.randint(2, (1, 6, 6))
    expected = F.binary_cross_entropy_with_logits(logits[0], labels.float(), reduction="sum")
    torch.testing.assert_close(compute_cross_entropy_sums(logits, labels, False)[0][0], expected)


@parametrize_sizes
def test_upsampled_argmax_matches_full_resolution(input_size, size, align_corners):
    logits = torch.randn(2, 6, *input_size)
    actual = upsampling.compute_upsampled_argmax(logits, size, align_corners)
    assert torch.equal(actual, upsample(logits, size, align_corners).argmax(1))


@parametrize_sizes
def test_convolve_upsampled_matches_convolution_of_upsampled_features(
    input_size, size, align_corners
):
    features, weight = torch.randn(2, 3, *input_size).double(), torch.randn(4, 3, 3, 3).double()
    expected = F.conv2d(upsample(features, size, align_corners), weight, padding=1)
    for rows in (slice(0, size[0]), slice(2, 4), slice(size[0] - 2, size[0])):
        actual = upsampling.convolve_upsampled(features, weight, size, align_corners, rows)
        torch.testing.assert_close(actual, expected[:, :, rows])


@pytest.mark.parametrize("size", [(8, 5), (64, 160)])
@pytest.mark.parametrize(("align_corners", "mode"), [(None, "nearest"), (False, "nearest-exact")])
def test_resize_labels_matches_nearest_interpolation(size, align_corners, mode):
    labels = make_labels(2).byte()
    expected = F.interpolate(labels[None], size, mode=mode)[0]
    assert torch.equal(resize_labels(labels, size, align_corners), expected)
