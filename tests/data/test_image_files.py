import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from mmseg_advstyle.data.image_files import decode_indexed_image, read_header
from mmseg_advstyle.data.images import ImageReader
from mmseg_advstyle.errors import InputError

RGB_IMAGE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def read_rgb(path, **settings):
    return ImageReader(**settings).read_image(path)[..., ::-1]


def encode_jpeg(**options):
    file = io.BytesIO()
    Image.fromarray(RGB_IMAGE).save(file, "JPEG", **options)
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_decode_indexed_image_returns_indices_and_palette(suffix):
    image = Image.fromarray(RGB_IMAGE).convert("P")
    image.save(path := f"a{suffix}")
    indices, palette = decode_indexed_image(path, read_header(path))
    assert np.array_equal(indices, image) and np.array_equal(palette[indices], image.convert("RGB"))


def test_read_header_rejects_pages_and_frames_but_not_overviews():
    for path in ("a.tif", "a.png", "a.webp"):
        Image.fromarray(RGB_IMAGE).save(
            path, save_all=True, append_images=[Image.fromarray(255 - RGB_IMAGE)]
        )
        with pytest.raises(InputError, match=f"{path} contains 2 pages"):
            read_header(path)
    tifffile.imwrite("b.tif", RGB_IMAGE)
    tifffile.imwrite("b.tif", RGB_IMAGE[::2, ::2], append=True, subfiletype=1)
    assert np.array_equal(read_rgb("b.tif"), RGB_IMAGE)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(
    "tail", [b"", b"\xff\xd9", bytes(4000), bytes(4000) + b"\xff\xd9"], ids=len
)
def test_read_image_rejects_a_truncated_jpeg(tail, progressive):
    content = encode_jpeg(quality=100, progressive=progressive)
    Path("a.jpg").write_bytes(content[: len(content) * 2 // 3] + tail)
    with pytest.raises(InputError, match=r"Cannot read a\.jpg .*([Pp]remature end|truncated)"):
        read_rgb("a.jpg")


def test_read_image_accepts_a_jpeg_whose_data_ends_in_zeros():
    Image.new("L", (64, 64), 128).save("a.jpg", optimize=True)
    assert Path("a.jpg").read_bytes().endswith(bytes(8) + b"\xff\xd9")
    assert (read_rgb("a.jpg") == 128).all()


def test_read_image_accepts_nonconforming_jpeg_with_intact_data():
    content = encode_jpeg(restart_marker_rows=1)
    Path("clean.jpg").write_bytes(content)
    for variant in (
        content + b"trailing video of a motion photo",
        content[:-2] + bytes(64) + content[-2:],
        content[:-2] + bytes(64) + content[-2:] + bytes(9),
        content[:-2],
        content.replace(b"JFIF\0\x01", b"JFIF\0\x02"),
        content.replace(b"\xff\xd0", bytes(12) + b"\xff\xd0"),
        content.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        content.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x00\x00", 1),
    ):
        Path("a.jpg").write_bytes(variant)
        assert variant != content and np.array_equal(read_rgb("a.jpg"), read_rgb("clean.jpg"))


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".webp", ".ppm"])
def test_read_image_rejects_truncated_files(suffix):
    Image.fromarray(RGB_IMAGE).save(path := Path(f"a{suffix}"))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=f"Cannot read {path}"):
        read_rgb(path)


def test_read_image_rejects_a_progressive_jpeg_without_its_last_scan():
    content = encode_jpeg(progressive=True)
    Path("a.jpg").write_bytes(content[: content.rindex(b"\xff\xc4")])
    with pytest.raises(InputError, match="truncated"):
        read_rgb("a.jpg")


@pytest.mark.parametrize("factors", [(4, 2), (3, 1), (1, 4)])
def test_read_image_decodes_rare_jpeg_subsampling(factors):
    # A gray JPEG contains the same blocks as a color JPEG whose components share all tables.
    block_count = factors[0] * factors[1] + 2
    file = io.BytesIO()
    Image.fromarray(np.resize(RGB_IMAGE, (8, 8 * block_count))).save(file, "JPEG")
    content = file.getvalue()
    frame_start, scan_start = content.index(b"\xff\xc0"), content.index(b"\xff\xda")
    frame = struct.pack(">HBHHB", 17, 8, 8 * factors[1], 8 * factors[0], 3)
    frame += bytes([1, 16 * factors[0] + factors[1], 0, 2, 0x11, 0, 3, 0x11, 0])
    scan = bytes([0, 12, 3, 1, 0, 2, 0, 3, 0, 0, 63, 0]) + content[scan_start + 10 :]
    content = content[: frame_start + 2] + frame + content[frame_start + 13 : scan_start + 2] + scan
    Path("a.jpg").write_bytes(content)
    assert np.array_equal(read_rgb("a.jpg"), Image.open("a.jpg"))
    Path("a.jpg").write_bytes(content[:-60] + content[-2:])
    with pytest.raises(InputError, match=r"premature end|truncated"):
        read_rgb("a.jpg")


@pytest.mark.parametrize(
    ("header", "pixel"),
    [
        (struct.pack("<IHHHH", 12, 1, 1, 1, 24), b"\0\0\xff\0"),
        (
            struct.pack("<IiiHHI20x4I68x", 124, 1, 1, 1, 16, 3, 0xF800, 0x7E0, 0x1F, 0),
            b"\0\xf8\0\0",
        ),
    ],
    ids=["OS/2", "RGB565"],
)
def test_read_image_decodes_bmp_variants(header, pixel):
    offset = 14 + len(header)
    Path("a.bmp").write_bytes(struct.pack("<2sI4xI", b"BM", offset + 4, offset) + header + pixel)
    assert read_rgb("a.bmp").tolist() == [[[255, 0, 0]]]
