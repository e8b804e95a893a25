import numpy as np
import pytest
import torch
import torchvision.transforms.functional as TF
from scipy import ndimage
from support import make_random_image

from mmseg_advstyle.transforms import photometric
from mmseg_advstyle.transforms.photometric import RandomColorJitter, RandomGaussianBlur


@pytest.mark.parametrize(
    ("name", "parameter"),
    [
        *((n, f) for n in ("brightness", "contrast", "saturation") for f in (0.6, 1.4)),
        *(("hue", sign * shift) for sign in (1, -1) for shift in (0, 0.03, 1 / 6, 0.3, 0.4, 0.5)),
    ],
)
def test_color_adjustments_match_torchvision(name, parameter):
    image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    image[:8] = np.indices((2, 2, 2)).reshape(3, 8, 1).transpose(1, 2, 0) * 255
    original_image = image.copy()
    rgb = torch.from_numpy(image[..., ::-1].copy()).permute(2, 0, 1) / 255
    expected = getattr(TF, f"adjust_{name}")(rgb, parameter).permute(1, 2, 0).flip(2).numpy() * 255
    error = np.abs(getattr(photometric, f"adjust_{name}")(image, parameter) - expected)
    assert error.max() < 1 and error.mean() < 1 / 3 and np.array_equal(image, original_image)


def test_random_color_jitter_follows_probability_and_range():
    np.random.seed(0)
    jitter = RandomColorJitter(contrast=0, saturation=0, hue=0)
    levels = np.array(
        [jitter({"img": np.full((2, 2, 3), 100, np.uint8)})["img"][0, 0, 0] for _ in range(1000)]
    )
    assert (levels.min(), levels.max()) == (60, 140)
    assert (levels == 100).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
@pytest.mark.parametrize("shape", [(24, 36), (24, 36, 3), (24, 36, 4)])
def test_random_gaussian_blur_matches_scipy(shape, dtype):
    image = (np.random.default_rng(0).integers(0, 2, shape) * 255).astype(dtype)
    for sigma in np.arange(0.15, 1.3, 0.01):
        expected = ndimage.gaussian_filter(image.astype(float), sigma, mode="nearest", axes=(0, 1))
        result = RandomGaussianBlur((sigma, sigma))({"img": image})["img"]
        assert result.dtype == dtype and np.abs(result - expected).max() < 2


@pytest.mark.parametrize("size", [(1, 1), (4, 1), (1, 4), (2, 2), (3, 1)])
def test_adjust_hue_handles_images_as_small_as_opencv_scalars(size):
    image = make_random_image(8, 8)
    window = np.s_[: size[0], : size[1]]
    expected = photometric.adjust_hue(image, 0.1)[window]
    assert np.array_equal(photometric.adjust_hue(image[window], 0.1), expected)


@pytest.mark.parametrize("band_count", [1, 3, 5])
def test_random_color_jitter_adjusts_bands_without_rounding(band_count):
    image = np.random.default_rng(0).uniform(90, 130, (6, 8, band_count)).astype(np.float32)
    weights = [0.114, 0.587, 0.299] if band_count == 3 else [1 / band_count] * band_count
    luma = (image @ weights)[..., None]
    for name, center in dict(brightness=0, contrast=luma.mean(), saturation=luma).items():
        jitter = RandomColorJitter(
            **dict(brightness=0, contrast=0, saturation=0, hue=0) | {name: 0.4}, prob=1
        )
        np.random.seed(0)
        ((_, factor),) = jitter.sample_adjustments(image)
        np.random.seed(0)
        expected = center + factor * (image - center)
        np.testing.assert_allclose(jitter({"img": image})["img"], expected, rtol=1e-5)


def test_random_color_jitter_keeps_values_above_white():
    image = np.full((2, 2, 4), 600, np.float32)
    assert RandomColorJitter(prob=1)({"img": image})["img"].min() > 490
