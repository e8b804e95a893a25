import cv2
import numpy as np
import pytest
import tifffile

from mmseg_advstyle.data.band_statistics import inspect_bands
from mmseg_advstyle.data.images import ImageReader
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.reports.images import to_display_rgb


def make_bands(band_count, low=1, high=4000, dtype=np.uint16, seed=0):
    """Return (24, 40, band_count) values whose mean grows with the band's index."""
    values = np.random.default_rng(seed).random((24, 40, band_count))
    return (low + (high - low) * values ** (1 / np.arange(1, band_count + 1))).astype(dtype)


def write_tiff(pixels, name="a.tif", **options):
    tifffile.imwrite(name, pixels, **options)
    return name


def read_in_file_order(reader, path):
    pixels = reader.read_image(path)
    return pixels[..., ::-1] if pixels.shape[2] == 3 else pixels


@pytest.mark.parametrize(
    ("band_count", "options"),
    [
        *((count, {}) for count in (1, 2, 3, 4, 6)),  # 4 is declared RGBA; 2 and 6 are paged
        *((count, dict(photometric="minisblack", planarconfig="contig")) for count in (2, 4, 13)),
    ],
)
def test_inspect_bands_keeps_every_level_of_every_band(band_count, options):
    pixels = make_bands(band_count)
    path = write_tiff(pixels.squeeze(), **options)
    statistics = inspect_bands([path])
    assert statistics.depth == "12-bit"
    assert statistics.reader.band_ranges == ((0, 4095),) * band_count
    restored = read_in_file_order(statistics.reader, path) * (4095 / 255)
    assert np.array_equal(restored.round(), pixels)
    scaled = pixels.reshape(-1, band_count) * (255 / 4095)
    assert statistics.mean == pytest.approx(scaled.mean(0), rel=1e-4)
    assert statistics.std == pytest.approx(scaled.std(0), rel=1e-4)
    array = pixels[..., ::-1] if band_count == 3 else pixels
    assert np.array_equal(
        statistics.reader.convert_array(array), statistics.reader.read_image(path)
    )


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (1, 255, np.uint8, (0, 255)),
        (1, 1000, np.uint16, (0, 1023)),
        (1, 60000, np.uint16, (0, 65535)),
        (7600, 8400, np.uint16, (7200, 8800)),  # thermal
        (-1000, 1000, np.int16, (-2000, 2000)),
        (0, 1, np.float32, (0, 1)),
        (0, 250, np.float64, (0, 255)),
        (-30, -10, np.float32, (-40, 0)),  # decibels
        (0, 0.02, np.float32, (0, 0.03)),
    ],
)
def test_inspect_bands_fits_the_value_range(low, high, dtype, expected):
    statistics = inspect_bands([write_tiff(make_bands(1, low, high, dtype)[..., 0])])
    assert statistics.reader.band_ranges[0] == pytest.approx(expected, abs=(high - low) / 100)


def test_inspect_bands_gives_each_band_its_scale():
    pixels = np.dstack([make_bands(3, 0, 1, np.float32), make_bands(1, 500, 900, np.float32)])
    ranges = inspect_bands([write_tiff(pixels)]).reader.band_ranges
    assert ranges == ((0, 1), (0, 1), (0, 1), pytest.approx((300, 1100), abs=10))


def test_inspect_bands_separates_transparency_from_data():
    pixels = make_bands(4, high=255, dtype=np.uint8)
    cv2.imwrite("data.png", pixels)
    assert inspect_bands(["data.png"]).band_count == 4
    assert inspect_bands(["data.png"], ImageReader(alpha="ignore")) is None
    pixels[..., 3], pixels[:8] = 255, 0
    cv2.imwrite("cutout.png", pixels)
    cv2.imwrite("gray.png", pixels[..., 0])
    assert inspect_bands(["cutout.png", "gray.png", "gray.png"]) is None
    cv2.imwrite("deep.png", pixels.astype(np.uint16) * 257)
    image = inspect_bands(["deep.png"]).reader.read_image("deep.png")
    np.testing.assert_allclose(image, ImageReader().read_image("cutout.png"), atol=1e-3)


@pytest.mark.parametrize("fill_value", [np.nan, -9999, np.finfo(np.float32).min, -5])
def test_missing_values_are_black_and_do_not_widen_the_range(fill_value):
    pixels = make_bands(1, 0, 1, np.float32)[..., 0]
    pixels[:6] = fill_value
    path = write_tiff(pixels, extratags=[(42113, "s", 0, "-5", True)])
    reader = inspect_bands([path]).reader
    assert reader.band_ranges == ((0, 1),)
    expected = np.vstack([np.zeros((6, 40)), pixels[6:] * 255])
    np.testing.assert_allclose(reader.read_image(path)[..., 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (make_bands(3), "has 3 bands, but the config expects 4"),
        (make_bands(4, high=60000), r"values such as [\d.]+ in band \d"),
        (make_bands(4, 0, 1, np.float32), "has values from 0 to 1"),
    ],
)
def test_band_reader_rejects_other_bands_or_scales(pixels, message):
    with pytest.raises(InputError, match=f"a.tif.*{message}"):
        ImageReader("bands", [(0, 4095)] * 4).read_image(write_tiff(pixels))


def test_band_reader_keeps_highlights_and_converts_8_bit_color():
    reader = ImageReader("bands", [(0, 4095)])
    assert reader.convert_array(np.full((2, 2), 8190, np.uint16)) == pytest.approx(510)
    assert reader.convert_array(np.full((2, 2, 3), (0, 0, 100), np.uint8)) == pytest.approx(29.9)


@pytest.mark.parametrize("band_count", [3, 5])
def test_to_display_rgb_shows_the_first_band_as_red(band_count):
    pixels = np.zeros((40, 40, band_count), np.uint16)
    pixels[..., 0] = 1000
    image = ImageReader("bands", [(0, 4095)] * band_count).read_image(write_tiff(pixels))
    assert (to_display_rgb(image) == (255, 0, 0)).all()
