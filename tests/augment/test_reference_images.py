from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.fft import dctn
from support import MEAN, STD, make_images, make_random_image, save_image

from mmseg_advstyle.augment import ReferenceStyle, SpectrumMatching
from mmseg_advstyle.errors import InputError

DIRECTORY = Path("data/style_references")


def write_reference(size):
    """Write one reference with a color cast, and return it normalized, (1, 3, size, size)."""
    pixels = make_random_image(size, size) // np.uint8([2, 3, 4]) + 60
    save_image(DIRECTORY / "class/a.PNG", pixels)
    return torch.from_numpy((pixels / 255 - MEAN) / STD).float().permute(2, 0, 1)[None]


def test_reference_style_transfers_the_channel_statistics():
    reference, images = write_reference(16), make_images(2)
    result = ReferenceStyle(image_size=16, mean=MEAN, std=STD)(images)
    std, mean = torch.std_mean(images, (2, 3), keepdim=True)
    reference_std, reference_mean = torch.std_mean(reference, (2, 3), keepdim=True)
    expected = (images - mean) / std * reference_std + reference_mean
    torch.testing.assert_close(result, expected, atol=1e-3, rtol=0)


def test_spectrum_matching_matches_only_the_variable_bands():
    reference, images = write_reference(96), make_images(1, (96, 96))
    with torch.autocast("cpu", torch.bfloat16):
        result = SpectrumMatching(image_size=96, mean=MEAN, std=STD).perturb(images, None)
    expected, reference, actual = (
        dctn(batch[0].numpy(), axes=(1, 2), norm="ortho") for batch in (images, reference, result)
    )
    bands = np.floor(64 * np.maximum(*np.indices((96, 96))) / 96)
    bands[0, 0] = -1
    for band in (-1, 0, 1, *range(32, 64)):
        ranks = expected[:, bands == band].argsort().argsort()
        values = np.sort(reference[:, bands == band])
        expected[:, bands == band] = np.take_along_axis(values, ranks, 1)
    # Coefficients that are equal up to rounding may exchange ranks.
    assert np.isclose(actual, expected, atol=1e-3).mean() > 0.9999
    np.testing.assert_allclose(actual[:, bands < 32], expected[:, bands < 32], atol=1e-3)


def test_spectrum_matching_returns_an_image_that_equals_its_reference():
    reference = write_reference(40)
    result = SpectrumMatching(image_size=40, mean=MEAN, std=STD)(reference)
    torch.testing.assert_close(result, reference, atol=1e-4, rtol=0)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_references_are_spaced_evenly_over_files_of_any_mode(channel_count):
    for index, shape in enumerate([(4, 6), (4, 6), (9, 5, 3), (4, 6), (3, 3, 2)]):
        pixels = np.full(shape, 50 * index, np.uint8)
        if shape[2:] == (2,):
            pixels[..., 1] = 255
        save_image(DIRECTORY / f"{index}.png", pixels)
    for name in ("notes.txt", "._0.png", "clip.mp4"):
        (DIRECTORY / name).write_text("no image")
    augmenter = ReferenceStyle(image_count=3, image_size=4, mean=0.0, std=1.0, pixel_range=(0, 255))
    references = augmenter.sample_references(torch.zeros(50, channel_count, 2, 2))
    assert references.shape == (50, channel_count, 4, 4)
    assert references.round().unique().tolist() == [0, 100, 200]


def test_references_are_not_needed_before_the_first_call():
    augmenter = ReferenceStyle(mean=MEAN, std=STD)
    with pytest.raises(
        InputError, match=r"data/style_references is not a dir.*reference_directory"
    ):
        augmenter(make_images(1))
    DIRECTORY.mkdir(parents=True)
    (DIRECTORY / "a.jpg").write_text("no image")
    with pytest.raises(InputError, match=r"a\.jpg"):
        augmenter(make_images(1))
