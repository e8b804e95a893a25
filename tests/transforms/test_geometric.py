import numpy as np
import pytest
from PIL import Image
from scipy import stats
from support import make_random_image

from mmseg_advstyle.transforms.geometric import RandomScaleCrop


def apply_crop(transform, image, label, **extra):
    results = transform(dict(img=image, gt_seg_map=label, seg_fields=["gt_seg_map"], **extra))
    return results["img"], results["gt_seg_map"]


def compute_reference_crop(label, size):
    """Scale the whole label, pad, then crop, as RobustNet does."""
    scale = np.random.uniform(0.5, 2)
    label = np.asarray(
        Image.fromarray(label).resize([int(length * scale) for length in label.shape[::-1]], 0)
    )
    padding = [[(size - length) // 2 + 1 if length < size else 0] * 2 for length in label.shape]
    label = np.pad(label, padding, constant_values=255)
    top, left = (np.random.randint(length - size + 1) for length in label.shape)
    return label[top : top + size, left : left + size]


@pytest.mark.parametrize("axis", [0, 1])
def test_random_scale_crop_matches_reference_distribution(axis):
    positions = np.indices((130, 240), np.uint8)[axis]
    transform, image = RandomScaleCrop(96), make_random_image(130, 240)

    def summarize_crop(label):
        positions = label[label != 255].astype(int)
        return positions.min(), positions.max() - positions.min(), (label == 255).mean()

    np.random.seed(0)
    actual = np.array(
        [summarize_crop(apply_crop(transform, image, positions)[1]) for _ in range(1200)]
    )
    expected = np.array(
        [summarize_crop(compute_reference_crop(positions, 96)) for _ in range(1200)]
    )
    assert expected[:, 2].max() > 0.2
    assert max(stats.ks_2samp(a, b).statistic for a, b in zip(actual.T, expected.T)) < 0.06


def test_random_scale_crop_aligns_label_and_pads_black():
    label = np.kron(
        np.random.default_rng(0).integers(1, 3, (4, 6), np.uint8), np.ones((16, 16), np.uint8)
    )
    np.random.seed(0)
    for _ in range(60):
        image, result = apply_crop(
            RandomScaleCrop((48, 64), flip_prob=0.5), np.dstack([label * 100] * 3), label
        )
        assert image.shape == (48, 64, 3) and not image[result == 255].any()
        assert (np.round(image[..., 0] / 100) != result % 255).mean() < 0.03


def test_random_scale_crop_matches_flipped_pillow_resize():
    image = make_random_image(64, 64)
    expected = np.asarray(Image.fromarray(image).resize((32, 32), Image.BICUBIC)).astype(int)
    result, _ = apply_crop(RandomScaleCrop(32, (0.5, 0.5), flip_prob=1.0), image, image[..., 0])
    assert np.abs(result - expected[:, ::-1]).max() <= 1


def test_random_scale_crop_contains_center():
    label = np.zeros((200, 300), np.uint8)
    label[148:153, 38:43] = 1
    np.random.seed(0)
    crops = [
        apply_crop(RandomScaleCrop(32), make_random_image(200, 300), label, center=(40, 150))[1]
        for _ in range(200)
    ]
    assert all(result.any() for result in crops)
    assert np.std([result.nonzero()[1].mean() for result in crops]) > 6
