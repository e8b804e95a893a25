import io

import numpy as np
import pytest
from PIL import Image
from support import make_random_image

from mmseg_advstyle.ops.corruptions import CORRUPTIONS


def corrupt(name, image, severity):
    result = CORRUPTIONS[name](image.astype(np.float32), severity, np.random.default_rng(0))
    assert (result.shape, result.dtype) == (image.shape, np.float32)
    return result


@pytest.mark.parametrize("band_count", [1, 3, 5])
def test_noise_has_imagenet_c_magnitudes(band_count):
    gray = np.full((128, 128, band_count), 127.5)
    assert corrupt("gaussian_noise", gray, 2).std() / 255 == pytest.approx(0.12, rel=0.03)
    assert np.ptp(corrupt("gaussian_noise", gray, 5)) == 255
    assert corrupt("shot_noise", gray, 1).var() / 255**2 == pytest.approx(0.5 / 60, rel=0.05)
    impulses = corrupt("impulse_noise", gray, 5)
    assert [(impulses == value).mean() for value in (0, 255)] == pytest.approx(
        [0.135] * 2, abs=0.01
    )
    assert corrupt("jpeg", gray, 1) == pytest.approx(gray, abs=1)


def test_defocus_blur_spreads_a_point_over_a_disk():
    point = np.zeros((31, 31, 1))
    point[15, 15] = 29  # the number of pixels within a radius of 3
    rows, columns = np.ogrid[-15:16, -15:16]
    expected = rows**2 + columns**2 <= 9
    np.testing.assert_allclose(corrupt("defocus_blur", point, 1)[..., 0], expected, atol=1e-5)
    wide = corrupt("defocus_blur", point, 5)
    assert wide.sum() == pytest.approx(29, rel=1e-4) and wide[15, 24] > 100 * abs(wide[15, 28])


def test_jpeg_matches_pillow():
    rgb, content = make_random_image(32, 32), io.BytesIO()
    Image.fromarray(rgb).save(content, "jpeg", quality=10)
    assert np.abs(corrupt("jpeg", rgb[..., ::-1], 4)[..., ::-1] - Image.open(content)).mean() < 1
