from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from mmseg_advstyle.data.images import ImageReader, describe_image_format
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.folder import SegFolder

RGB_IMAGE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
GRAY_IMAGE = RGB_IMAGE[..., 0]
BINARY_MASK = np.where(np.indices(GRAY_IMAGE.shape).sum(0) % 5 == 0, 255, 0).astype(np.uint8)


def read_rgb(path, **settings):
    return ImageReader(**settings).read_image(path)[..., ::-1]


@pytest.mark.parametrize("color_type", ["color", "grayscale", "unchanged"])
@pytest.mark.parametrize(
    "file_name", ["RGB.png", "L.png", "P.png", "1.png", "RGB.jpg", "L.jpg", "CMYK.jpg", "RGB.bmp"]
)
def test_read_image_matches_opencv_on_8_bit_files(file_name, color_type):
    Image.fromarray(RGB_IMAGE).convert(Path(file_name).stem).save(file_name)
    expected = cv2.imread(file_name, getattr(cv2, f"IMREAD_{color_type.upper()}"))
    actual = ImageReader(color_type).read_image(file_name)
    assert np.array_equal(actual, expected) and actual.flags.writeable


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14])
def test_read_image_requires_value_range_for_partly_used_16_bits(suffix, bit_depth):
    path, max_value = f"a{suffix}", 2**bit_depth - 1
    cv2.imwrite(path, RGB_IMAGE[..., ::-1].astype(np.uint16) << (bit_depth - 8))
    with pytest.raises(InputError, match=rf"{path} .* value_range=\(0, {max_value}\)"):
        read_rgb(path)
    assert np.array_equal(read_rgb(path, value_range=[0, max_value]), RGB_IMAGE)
    assert describe_image_format(path) == f"16-bit RGB ({bit_depth} bits used)"


def test_read_image_scales_dark_and_bright_images_identically():
    for name, pixels in (("bright.png", GRAY_IMAGE), ("dark.png", GRAY_IMAGE // 8)):
        cv2.imwrite(name, pixels.astype(np.uint16) * 16)
        assert np.array_equal(read_rgb(name, value_range=(0, 4095))[..., 0], pixels)
    cv2.imwrite("full.png", GRAY_IMAGE.astype(np.uint16) * 257)
    assert np.array_equal(read_rgb("full.png")[..., 0], GRAY_IMAGE)
    with pytest.raises(InputError, match=r"outside value_range=\(0, 4095\)"):
        read_rgb("full.png", value_range=(0, 4095))


@pytest.mark.parametrize(("outlier", "width"), [(65535, 1), (65535, 20), (60000, 1)])
def test_read_image_ignores_outliers_in_range_checks(outlier, width):
    pixels, expected = (
        np.tile(RGB_IMAGE, (2, 1, 1)).astype(np.uint16) * scale for scale in (16, 1)
    )
    pixels[:width, :width], expected[:width, :width] = outlier, 255
    tifffile.imwrite("a.tif", pixels)
    with pytest.raises(InputError, match="--value-range 0,4095"):
        read_rgb("a.tif")
    assert np.array_equal(read_rgb("a.tif", value_range=(0, 4095)), expected)
    assert describe_image_format("a.tif") == "16-bit RGB (12 bits used)"


def test_read_image_reads_a_binary_16_bit_image():
    cv2.imwrite("a.png", BINARY_MASK.astype(np.uint16) * 257)
    assert np.array_equal(read_rgb("a.png")[..., 0], BINARY_MASK)
    assert describe_image_format("a.png") == "16-bit gray"


def test_read_image_rejects_floats_that_become_black():
    tifffile.imwrite("a.tif", GRAY_IMAGE / np.float32(255))
    with pytest.raises(InputError, match=r"black in value_range=\(0, 4095\)"):
        read_rgb("a.tif", value_range=(0, 4095))
    tifffile.imwrite("a.tif", GRAY_IMAGE / np.float32(255 * 16))
    with pytest.raises(InputError, match="nearly black"):
        read_rgb("a.tif")
    assert np.array_equal(read_rgb("a.tif", value_range=(0, 1 / 16))[..., 0], GRAY_IMAGE)


def test_read_image_scales_int16_by_its_maximum():
    tifffile.imwrite("a.tif", GRAY_IMAGE.astype(np.int16) * 128)
    assert np.array_equal(read_rgb("a.tif")[..., 0], GRAY_IMAGE)


@pytest.mark.parametrize("opaque_value", [4095, 65535])
def test_read_image_accepts_alpha_in_either_scale(opaque_value):
    alpha = (BINARY_MASK == 0).astype(np.uint16) * opaque_value
    tifffile.imwrite("a.tif", np.dstack([RGB_IMAGE.astype(np.uint16) * 16, alpha]))
    actual = read_rgb("a.tif", value_range=(0, 4095), alpha="white")
    assert np.array_equal(actual, RGB_IMAGE | BINARY_MASK[..., None])


def test_read_image_ignores_a_constant_fourth_band():
    cv2.imwrite("bgra.tif", cv2.cvtColor(RGB_IMAGE, cv2.COLOR_RGB2BGRA))
    Image.fromarray(RGB_IMAGE).convert("RGBX").save("rgbx.tif")
    assert np.array_equal(read_rgb("bgra.tif"), RGB_IMAGE) and np.array_equal(
        read_rgb("rgbx.tif"), RGB_IMAGE
    )


def test_read_image_uses_the_declared_maximum_of_a_pgm():
    Path("a.pgm").write_bytes(
        b"P5 40 24 4095\n" + (GRAY_IMAGE.astype("u2") * 16).astype(">u2").tobytes()
    )
    assert np.array_equal(read_rgb("a.pgm")[..., 0], GRAY_IMAGE)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (RGB_IMAGE / np.float32(255), {}),
        (RGB_IMAGE, dict(compression="zstd")),
        (RGB_IMAGE.astype(np.uint16) * 257, dict(compression="lzw", tile=(16, 16), byteorder=">")),
        (RGB_IMAGE.transpose(2, 0, 1), dict(planarconfig="separate")),
        (RGB_IMAGE, dict(photometric="minisblack", planarconfig="contig", bigtiff=True)),
        (np.dstack([255 - RGB_IMAGE, GRAY_IMAGE * 0]), dict(photometric="separated")),
        (np.dstack([RGB_IMAGE, GRAY_IMAGE | 255]), dict(extrasamples=["unassalpha"])),
    ],
    ids=["float", "zstd", "lzw", "planar", "three gray bands", "CMYK", "opaque alpha"],
)
def test_read_image_decodes_tiff_variants(pixels, options):
    if "compression" in options:
        pytest.importorskip("imagecodecs")
    tifffile.imwrite("a.tif", pixels, **{"photometric": "rgb", **options})
    assert np.array_equal(read_rgb("a.tif"), RGB_IMAGE)


@pytest.mark.parametrize("mode", ["1", "P", "LA"])
def test_read_image_matches_pillow_on_tiff_modes(mode):
    image = Image.fromarray(RGB_IMAGE).convert(mode)
    image.save("a.tif")
    assert np.array_equal(read_rgb("a.tif"), image.convert("RGB"))


def test_read_image_reports_float_values_that_need_a_range():
    tifffile.imwrite("a.tif", RGB_IMAGE.astype(np.float32), photometric="rgb")
    with pytest.raises(InputError, match=r"float32 values from . to 255"):
        read_rgb("a.tif")
    assert np.array_equal(read_rgb("a.tif", value_range=(0, 255)), RGB_IMAGE)
    tifffile.imwrite("a.tif", np.full((2, 2), np.nan, np.float32))
    with pytest.raises(InputError, match="NaN"):
        read_rgb("a.tif")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_read_image_applies_orientation_once(suffix, orientation):
    image = Image.fromarray(RGB_IMAGE)
    image.getexif()[274] = orientation
    image.save(path := f"a{suffix}", exif=image.getexif())
    assert np.array_equal(read_rgb(path), ImageOps.exif_transpose(image))
    assert np.array_equal(ImageReader().read_image(path, orientation=1)[..., ::-1], RGB_IMAGE)


@pytest.mark.parametrize("path", ["a.png", "a.tif"])
def test_read_image_never_drops_a_fourth_band_silently(path):
    bands = np.dstack([RGB_IMAGE, GRAY_IMAGE[::-1]])
    if path == "a.png":
        Image.fromarray(bands).save(path)
    else:
        tifffile.imwrite(path, bands, photometric="rgb", extrasamples=["unspecified"])
    with pytest.raises(InputError, match=f"{path} has .*band.*advstyle init"):
        read_rgb(path)
    assert np.array_equal(read_rgb(path, alpha="ignore"), RGB_IMAGE)
    assert np.array_equal(ImageReader("unchanged").read_image(path), bands[..., [2, 1, 0, 3]])


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_read_image_reports_a_dark_fourth_band_that_is_tagged_as_alpha(dtype):
    tifffile.imwrite(
        "a.tif", np.dstack([RGB_IMAGE, GRAY_IMAGE | 1]).astype(dtype), photometric="rgb"
    )
    with pytest.raises(InputError, match="varies like image data"):
        read_rgb("a.tif", value_range=(0, 255))


@pytest.mark.parametrize(
    "file_name", ["RGBA.png", "LA.png", "P.png", "L.png", "RGB.png", "RGBA.tif"]
)
def test_read_image_composites_line_art_on_white(file_name):
    mode = Path(file_name).stem
    if mode.endswith("A"):
        Image.fromarray(np.dstack([GRAY_IMAGE * 0, BINARY_MASK])).convert(mode).save(file_name)
    else:  # one color is transparent
        image = Image.fromarray((BINARY_MASK == 0).astype(np.uint8)).convert(mode)
        image.save(file_name, transparency=(1, 1, 1) if mode == "RGB" else 1)
    assert np.array_equal(read_rgb(file_name), np.dstack([255 - BINARY_MASK] * 3))
    assert np.array_equal(ImageReader("grayscale").read_image(file_name), 255 - BINARY_MASK)


def test_read_image_reports_ambiguous_transparency():
    mask = np.full_like(GRAY_IMAGE, 255)
    mask[:, :2] = 0  # as narrow as an antialiased edge
    Image.fromarray(np.dstack([RGB_IMAGE, mask])).save("masked.png")
    assert (read_rgb("masked.png")[:, :2] == 255).all()
    mask[:, :20] = 0
    Image.fromarray(np.dstack([RGB_IMAGE, mask])).save("masked.png")
    with pytest.raises(InputError, match="hides image content"):
        read_rgb("masked.png")
    Image.fromarray(np.dstack([GRAY_IMAGE | 255, BINARY_MASK])).save("white.png")
    for alpha in ("auto", "white"):
        with pytest.raises(InputError, match="alpha='black'"):
            read_rgb("white.png", alpha=alpha)
    assert np.array_equal(read_rgb("white.png", alpha="black")[..., 0], BINARY_MASK)


@pytest.mark.parametrize("alpha", [0, 255])
def test_read_image_ignores_a_constant_alpha_channel(alpha):
    Image.fromarray(np.dstack([RGB_IMAGE, np.full_like(GRAY_IMAGE, alpha)])).save("a.png")
    assert np.array_equal(read_rgb("a.png"), RGB_IMAGE)


@pytest.mark.parametrize(
    "settings", [dict(color_type="rgb"), dict(alpha="red"), dict(value_range=4095)], ids=str
)
def test_image_reader_rejects_invalid_settings(settings):
    with pytest.raises(InputError, match=f"{next(iter(settings))} must be"):
        ImageReader.from_pipeline([dict(type="LoadImageFromFile", **settings)])


def test_cache_replaces_only_misread_version_1_entries():
    for directory in ("images", "labels"):
        Path("set", directory).mkdir(parents=True)
    for name in "ab":
        Image.fromarray(np.dstack([GRAY_IMAGE * 0, BINARY_MASK])).save(f"set/images/{name}.png")
        Image.fromarray(GRAY_IMAGE % 2).save(f"set/labels/{name}.png")
    dataset = SegFolder("set", cache_dir="cache")
    expected = dataset[0]["img"]
    (misread_entry,) = Path("cache").rglob("*.image.npy")
    np.save(misread_entry, expected * 0)
    dataset[1]
    for marker in list(Path("cache").rglob("*.v*")):
        marker.unlink()
    inodes = {path: path.stat().st_ino for path in Path("cache").rglob("*.image.npy")}
    assert all(np.array_equal(dataset[index]["img"], expected) for index in (0, 1))
    assert [path for path in inodes if path.stat().st_ino != inodes[path]] == [misread_entry]
    dataset.read_pair = None
    assert all(np.array_equal(dataset[index]["img"], expected) for index in (0, 1))
    other_dataset = SegFolder("set", cache_dir="cache")
    other_dataset.image_reader = ImageReader(alpha="ignore")
    assert not np.array_equal(other_dataset[0]["img"], expected)
