"""SegFolder on the file variants that labeling tools write."""

import os
import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from support import make_palette_image, make_random_image, save_image, write_sample

from mmseg_advstyle.data.multi_domain import MultiDomainDataset
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.data_check import SegmentationDataChecker
from mmseg_advstyle.segmentation.datasets.cityscapes_classes import PALETTE
from mmseg_advstyle.segmentation.datasets.folder import SegFolder

IDS = np.array([[0, 1, 2, 5], [13, 18, 255, 0]], np.uint8)
COLORS = np.array(PALETTE + [[0, 0, 0]] * 237, np.uint8)
BINARY_CLASSES = ["soil", "weed"]
CHECKER = SegmentationDataChecker()


def read_pair(root, index=0, **settings):
    dataset = SegFolder(root, **settings)
    return dataset.read_pair(dataset.get_data_info(index))


def reorder_palette(image):
    """Trim the palette to the colors in use and reorder it, as image editors do."""
    rgb = np.asarray(image.convert("RGB"))
    palette, indices = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True)
    return make_palette_image(len(palette) - 1 - indices.reshape(rgb.shape[:2]), palette[::-1])


MASKS = {
    **{mode: Image.fromarray(IDS).convert(mode) for mode in ("L", "LA", "P", "RGB", "RGBA")},
    "16-bit": IDS.astype(np.uint16),
    "16-bit RGB": np.dstack([IDS.astype(np.uint16)] * 3),
    "class palette": make_palette_image(IDS, COLORS),
    "random palette": make_palette_image(
        IDS, np.random.default_rng(0).integers(256, size=(256, 3))
    ),
    "colors": make_palette_image(IDS, COLORS).convert("RGB"),
    "colors with alpha": make_palette_image(IDS, COLORS).convert("RGBA"),
    "reordered colors": reorder_palette(make_palette_image(IDS, COLORS)),
    "reordered grays": reorder_palette(Image.fromarray(IDS)),
}


@pytest.mark.parametrize("mode", MASKS)
def test_seg_folder_reads_same_ids_in_every_mask_mode(tmp_path, mode):
    path, mask = write_sample(tmp_path, "a", IDS), MASKS[mode]
    cv2.imwrite(str(path), mask) if isinstance(mask, np.ndarray) else mask.save(path)
    assert np.array_equal(read_pair(tmp_path)[1], IDS)


@pytest.mark.parametrize("save_as", ["P", "RGB", "reordered", "RGB ids"])
@pytest.mark.parametrize("gray_levels", [(0, 255), (255, 0)])
def test_seg_folder_reads_gray_mask_like_other_masks(tmp_path, save_as, gray_levels):
    palette = [[gray_levels[0]] * 3, [255, 0, 0], [gray_levels[1]] * 3]
    masks = np.array([[[0, 1, 2]], [[0, 2, 2]], [[0, 0, 0]], [[2, 2, 2]]], np.uint8)
    for sample_id, ids in enumerate(masks):
        image = make_palette_image(ids, palette)
        variants = {"P": image, "RGB": image.convert("RGB"), "reordered": reorder_palette(image)}
        variants.get(save_as, Image.fromarray(ids).convert("RGB")).save(
            write_sample(tmp_path, str(sample_id), ids)
        )
    labels = [read_pair(tmp_path, n, classes=list("abc"), palette=palette)[1] for n in range(4)]
    assert np.array_equal(labels, masks)


def test_seg_folder_rejects_black_mask_without_context(tmp_path):
    write_sample(tmp_path, "a", np.zeros((2, 4, 3), np.uint8))
    with pytest.raises(InputError, match="both class ids and class colors"):
        read_pair(tmp_path)
    write_sample(tmp_path, "b", COLORS[IDS])
    assert (read_pair(tmp_path)[1] == 255).all()


@pytest.mark.parametrize("block", [b"Exif\0\0MM", b"Exif\0\0no such block"])
def test_seg_folder_ignores_invalid_exif_block(tmp_path, block):
    save_image(tmp_path / "images/a.jpg", make_random_image(2, 4), exif=block)
    save_image(tmp_path / "labels/a.png", IDS)
    assert read_pair(tmp_path)[0].shape == (2, 4, 3)


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_seg_folder_reads_32_bit_tiff_mask(tmp_path, dtype):
    write_sample(tmp_path, "a", IDS).unlink()
    save_image(tmp_path / "labels/a.tif", IDS.astype(dtype))
    assert np.array_equal(read_pair(tmp_path)[1], IDS)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".png"),
        ("LA", ".png"),
        ("P", ".png"),
        ("RGBA", ".PNG"),
        ("CMYK", ".JPEG"),
        ("CMYK", ".tif"),
        ("RGB", ".webp"),
    ],
)
def test_seg_folder_reads_same_image_in_every_mode(tmp_path, mode, suffix):
    color = (90, 90, 90) if mode.startswith("L") else (204, 102, 51)
    save_image(
        tmp_path / f"images/a{suffix}", Image.new("RGB", (4, 2), color).convert(mode), quality=100
    )
    save_image(tmp_path / "labels/a.png", IDS)
    image, _ = read_pair(tmp_path)
    assert image.shape == (2, 4, 3) and np.abs(image - np.array(color[::-1])).max() <= 3


def test_seg_folder_handles_case_links_and_unrelated_files(tmp_path):
    save_image(tmp_path / "elsewhere/Photo.1.JPG", make_random_image(2, 4))
    save_image(tmp_path / "Labels/day/photo.1.PNG", IDS)
    save_image(tmp_path / "Images/night/photo.1.png", make_random_image(2, 4))
    save_image(tmp_path / "Labels/night/photo.1.png", IDS)
    (tmp_path / "Images/day").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "Images/loop").symlink_to(tmp_path / "Images")
    for unrelated_name in (
        "Thumbs.db",
        "._photo.1.png",
        ".DS_Store",
        "notes.txt",
        "photo.1.png.aux.xml",
    ):
        (tmp_path / "Labels/day" / unrelated_name).write_text("x")
    dataset = SegFolder(tmp_path)
    summary = dataset.metainfo["domains"][tmp_path.name]
    assert len(dataset) == 2
    assert summary["images_without_label"] == summary["labels_without_image"] == []


def test_seg_folder_rejects_two_images_for_one_label(tmp_path):
    write_sample(tmp_path, "a", IDS)
    write_sample(tmp_path, "a", IDS, ".jpg")
    with pytest.raises(InputError, match="name the same sample"):
        SegFolder(tmp_path)


def test_seg_folder_reports_unpaired_files(tmp_path):
    write_sample(tmp_path, "a", IDS)
    image, label = (
        save_image(tmp_path / "images/b.png", make_random_image()),
        save_image(tmp_path / "labels/c.png", IDS),
    )
    summary = SegFolder(tmp_path, name="x").metainfo["domains"]["x"]
    assert summary["images_without_label"] == [str(image)]
    assert summary["labels_without_image"] == [str(label)]


def test_seg_folder_pairs_files_by_label_tag(tmp_path):
    path = write_sample(tmp_path, "a", IDS)
    path = path.rename(path.with_name("a_mask.png"))
    other_path = save_image(tmp_path / "labels/a_color.png", IDS)
    with pytest.raises(InputError, match=r"a_color\.png and .*a_mask\.png.*--label-tag"):
        SegFolder(tmp_path)
    assert len(SegFolder(tmp_path, label_tag="_mask")) == 1
    other_path.unlink()
    path.rename(path.with_suffix(".npy"))
    with pytest.raises(InputError, match=r"\*\.png.*labels holds a_mask\.npy"):
        SegFolder(tmp_path)


def write_rotated_image(root, orientation, suffix=".jpg"):
    """Write an image with a bright corner, and return that corner's stored and upright mask."""
    stored = np.zeros((16, 32), np.uint8)
    stored[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(stored)
    image.info["exif"] = exif.tobytes()
    save_image(root / f"images/a{suffix}", image, exif=exif)
    return stored // 255, np.asarray(ImageOps.exif_transpose(image)) // 255


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("alignment", ["stored", "upright"])
def test_seg_folder_aligns_exif_rotated_image(tmp_path, orientation, alignment):
    label = write_rotated_image(tmp_path, orientation)[alignment == "upright"]
    save_image(tmp_path / "labels/a.png", label)
    settings = {}
    if orientation in (2, 3, 4):  # the sizes are ambiguous
        with pytest.raises(InputError, match="exif='upright'"):
            read_pair(tmp_path)
        settings = dict(exif=alignment)
    image, result = read_pair(tmp_path, **settings)
    assert np.array_equal(image[..., 0] > 127, result == 1)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".webp"])
def test_seg_folder_applies_exif_in_other_formats(tmp_path, suffix):
    save_image(tmp_path / "labels/a.png", write_rotated_image(tmp_path, 6, suffix)[1])
    image, label = read_pair(tmp_path)
    assert np.array_equal(image[..., 0] > 127, label == 1)


def test_check_samples_suggests_label_map_for_binary_mask(tmp_path):
    write_sample(tmp_path, "a", np.array([[0, 255]], np.uint8))
    with pytest.raises(InputError) as error:
        CHECKER.check_samples(SegFolder(tmp_path, classes=BINARY_CLASSES))
    assert str(error.value).endswith("label_map={0: 'soil', 255: 'weed'}")
    settings = dict(classes=BINARY_CLASSES, label_map={0: "soil", 255: "weed"})
    CHECKER.check_samples(SegFolder(tmp_path, **settings))
    assert read_pair(tmp_path, **settings)[1].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    "mask",
    [Image.fromarray(np.array([[False, True]])), make_palette_image([[0, 1]], [0] * 3 + [255] * 3)],
)
@pytest.mark.parametrize("label_map", [None, {0: "soil", 255: "weed"}, {0: "soil", 1: "weed"}])
def test_seg_folder_reads_black_and_white_mask_as_two_classes(tmp_path, mask, label_map):
    mask.save(write_sample(tmp_path, "a", IDS[:1, :2]))
    assert read_pair(tmp_path, classes=BINARY_CLASSES, label_map=label_map)[1].tolist() == [[0, 1]]


def test_check_samples_accepts_rare_second_class(tmp_path):
    for sample_id in range(60):
        write_sample(tmp_path, f"{sample_id:02d}", np.array([[0, sample_id == 1, 255]], np.uint8))
    CHECKER.check_samples(SegFolder(tmp_path, classes=BINARY_CLASSES))
    assert read_pair(tmp_path, 1, classes=BINARY_CLASSES)[1].tolist() == [[0, 1, 255]]


@pytest.mark.parametrize(
    ("mask", "expected_message"),
    [
        (np.array([[0, 19]], np.uint8), "id 19"),
        (np.array([[0, 254]], np.uint8), "id 254"),
        (np.array([[0, 256 + 1]], np.uint16), "id 257"),
        (np.array([[PALETTE[0], (1, 2, 3)]], np.uint8), r"color \(1, 2, 3\)"),
    ],
)
def test_seg_folder_names_unknown_label_value_and_file(tmp_path, mask, expected_message):
    write_sample(tmp_path, "a", mask)
    with pytest.raises(
        InputError, match=rf"labels/a\.png contains the unknown label {expected_message}"
    ):
        read_pair(tmp_path)


@pytest.mark.parametrize("file", ["images/a.jpg", "images/b.png", "labels/a.png"])
@pytest.mark.parametrize("size_ratio", [0.0, 0.6])
def test_seg_folder_names_truncated_file(tmp_path, file, size_ratio):
    for name, suffix in (("a", ".jpg"), ("b", ".png")):
        write_sample(tmp_path, name, make_random_image(64, 64)[..., 0] % 19, suffix)
    os.truncate(tmp_path / file, int((tmp_path / file).stat().st_size * size_ratio))
    with pytest.raises(InputError, match=f"Cannot read .*{file}"):
        SegFolder(tmp_path)[int("b" in file[-5:])]


@pytest.mark.parametrize("suffix", [".pgm", ".bmp", ".tif"])
@pytest.mark.parametrize("size_ratio", [0.001, 0.6])
def test_seg_folder_names_truncated_uncompressed_label(tmp_path, suffix, size_ratio):
    label = tmp_path / f"labels/a{suffix}"
    save_image(tmp_path / "images/a.png", make_random_image(64, 64))
    save_image(label, make_random_image(64, 64)[..., 0] % 19)
    os.truncate(label, int(label.stat().st_size * size_ratio))
    with pytest.raises(InputError, match=f"Cannot read .*labels/a{suffix}"):
        SegFolder(tmp_path)[0]


@pytest.mark.parametrize("side_length", [9_500, 60_000])
def test_check_samples_rejects_oversized_image_from_header(tmp_path, side_length):
    write_sample(tmp_path, "a", IDS)
    content = bytearray((tmp_path / "images/a.png").read_bytes())
    content[16:24] = struct.pack(">II", side_length, side_length)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "images/a.png").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.png has more than 80,000,000 pixels"):
        CHECKER.check_samples(SegFolder(tmp_path))


@pytest.mark.parametrize("byte_order_mark", ["", "\ufeff"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", " \n\n"])
def test_seg_folder_reads_text_files_with_any_line_ending(tmp_path, byte_order_mark, line_ending):
    for name in ("a", "b.1", "c", "d"):
        write_sample(tmp_path, name, np.array([[7, 300]], np.uint16))
    (tmp_path / "split.txt").write_bytes(
        (byte_order_mark + line_ending.join(["B.1", "images\\c.png", "gone"])).encode()
    )
    (tmp_path / "map.csv").write_bytes(
        (byte_order_mark + line_ending.join(["7;Traffic light", '300,"ignore"'])).encode()
    )
    dataset = SegFolder(tmp_path, name="x", split_file="split.txt", label_map="map.csv")
    assert [dataset.get_data_info(i)["key"] for i in range(len(dataset))] == ["b.1", "c"]
    assert dataset.metainfo["domains"]["x"]["expected"] == 3
    assert dataset.read_label(dataset.get_data_info(0)).tolist() == [[6, 255]]


@pytest.mark.parametrize(
    "label_map",
    [{(9, 8, 7): "weed", (0, 0, 0): 0}, {"#090807": "weed", "0,0,0": "soil"}, "map.csv"],
)
def test_seg_folder_applies_color_label_map(tmp_path, label_map):
    write_sample(tmp_path, "a", np.array([[(0, 0, 0), (9, 8, 7)]], np.uint8))
    (tmp_path / "map.csv").write_text("name,r,g,b\nweed,9,8,7\n#000000,soil\n")
    assert read_pair(tmp_path, classes=BINARY_CLASSES, label_map=label_map)[1].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,soil\n1,wead", "line 2: 'wead' is not a class"),
        ("0,soil\n0,weed", "line 2: 0 already"),
        ("0,soil\nweed", "line 2: cannot read"),
        ("n/a,soil\n1.0,weed", "line 1: cannot read"),
    ],
)
def test_seg_folder_names_line_of_invalid_label_map(tmp_path, text, message):
    write_sample(tmp_path, "a", IDS)
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        SegFolder(tmp_path, classes=BINARY_CLASSES, label_map="map.csv")


@pytest.mark.parametrize(
    ("file", "is_target"),
    [
        ("images/01.png", False),
        ("images/01.jpg", False),
        ("images/01.bmp", True),
        ("labels/02.png", False),
    ],
)
def test_check_samples_finds_truncated_file_outside_subset(tmp_path, file, is_target):
    label = make_random_image(32, 32)[..., 0] // 200 * np.uint8(13)
    for sample_id in range(40):
        write_sample(tmp_path, f"{sample_id:02d}", label, file[-4:])
    dataset = SegFolder(tmp_path)
    with (tmp_path / file).open("ab") as stream:
        stream.write(b"trailer")
    CHECKER.check_samples(dataset, is_target=is_target)
    os.truncate(tmp_path / file, (tmp_path / file).stat().st_size - 40)
    with pytest.raises(InputError, match=f"Cannot read .*{file}"):
        CHECKER.check_samples(dataset, is_target=is_target)


@pytest.mark.parametrize(("test_mode", "dtype"), [(False, torch.int64), (True, torch.uint8)])
def test_seg_folder_packs_8_bit_labels_only_in_test_mode(tmp_path, test_mode, dtype):
    write_sample(tmp_path, "a", IDS)
    pipeline = [dict(type="LoadAnnotations"), dict(type="PackSegInputs")]
    domains = dict(target=dict(type="SegFolder", data_root=tmp_path))
    dataset = MultiDomainDataset(domains, pipeline=pipeline, test_mode=test_mode)
    label = dataset[0]["data_samples"].gt_sem_seg.data
    assert label.dtype == dtype and label[0].tolist() == IDS.tolist()


def test_pair_cache_returns_same_pairs_and_detects_changes(tmp_path, monkeypatch):
    path = write_sample(tmp_path, "a", IDS)
    dataset = SegFolder(tmp_path, cache_dir=tmp_path / "cache")
    image = dataset[0]["img"].copy()
    with monkeypatch.context() as patch:
        patch.setattr(dataset, "read_pair", None)
        dataset[0]["img"][:] = 0  # a transform that works in place
        assert np.array_equal(dataset[0]["img"], image) and np.array_equal(dataset[0]["label"], IDS)
    for entry in (tmp_path / "cache").rglob("*.npy"):
        os.truncate(entry, entry.stat().st_size - 3)
    assert np.array_equal(dataset[0]["img"], image)
    save_image(path, IDS * 0)
    assert not dataset[0]["label"].any()
    remapped = SegFolder(tmp_path, cache_dir=tmp_path / "cache", label_map={0: "car"})
    assert (remapped[0]["label"] == 13).all()
