"""Label files whose encoding is ambiguous without the other files of their data set."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import make_palette_image, make_random_image, save_image, write_sample

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.data_check import SegmentationDataChecker
from mmseg_advstyle.segmentation.datasets.acdc import ACDC
from mmseg_advstyle.segmentation.datasets.bdd100k import BDD100K
from mmseg_advstyle.segmentation.datasets.cityscapes import Cityscapes
from mmseg_advstyle.segmentation.datasets.cityscapes_classes import PALETTE
from mmseg_advstyle.segmentation.datasets.folder import SegFolder
from mmseg_advstyle.segmentation.datasets.gtav import GTAV
from mmseg_advstyle.segmentation.datasets.mapillary import Mapillary
from mmseg_advstyle.segmentation.datasets.synthia import Synthia

TWO_CLASSES, THREE_CLASSES = ["soil", "weed"], ["soil", "crop", "weed"]
COLORS = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], np.uint8)
BINARY_MAP = {0: "soil", 255: "weed"}
BINARY_MASKS = np.array([[[0, 1]], [[0, 0]], [[1, 1]]], np.uint8)
TRAIN_IDS = np.array([[0, 1, 2, 8, 10, 11, 13, 255]], np.uint8)
LABEL_IDS = np.array([[7, 8, 11, 21, 23, 24, 26, 0]], np.uint8)
LAYOUTS = {
    GTAV: ("images/{}.png", "labels/{}.png"),
    Synthia: ("RGB/{}.png", "GT/LABELS/{}.png"),
    Cityscapes: ("leftImg8bit/val/{}_leftImg8bit.png", "gtFine/val/{}_gtFine_labelIds.png"),
    Mapillary: ("validation/images/{}.png", "validation/labels/{}.png"),
    BDD100K: ("images/val/{}.png", "labels/val/{}.png"),
    ACDC: ("rgb_anon/val/{}_rgb_anon.png", "gt/val/{}_gt_labelTrainIds.png"),
}
SOURCE_ID_DATASETS = [GTAV, Synthia, Cityscapes, Mapillary]


def read_labels(dataset):
    SegmentationDataChecker().check_samples(dataset)
    return [dataset.read_label(dataset.get_data_info(i)).tolist() for i in range(len(dataset))]


def read_custom_labels(root, masks, **settings):
    for index, mask in enumerate(masks):
        save_image(root / f"images/{index:03d}.png", make_random_image(*np.shape(mask)[:2]))
        save_image(root / f"labels/{index:03d}.png", mask)
    return read_labels(SegFolder(root, serialize_data=False, **settings))


def read_public_labels(root, dataset_class, masks):
    for index, mask in enumerate(masks, 22):  # GTAV's validation split starts at 22
        image_path, label_path = (
            root / template.format(f"{index:05d}") for template in LAYOUTS[dataset_class]
        )
        save_image(image_path, make_random_image(*np.shape(mask)[:2]))
        save_image(label_path, mask)
    return read_labels(dataset_class(root, serialize_data=False))


def trim_palette(ids):
    return make_palette_image(ids, COLORS).remap_palette(np.unique(ids).tolist())


def make_blocks(ids, size=96):
    blocks = np.random.default_rng(0).choice(np.array(ids, np.uint8), (8, 8))
    return blocks.repeat(size // 8, 0).repeat(size // 8, 1)


@pytest.mark.parametrize(
    "masks", [[[[0, 1, 2]], [[0, 2, 2]]], [[[0, 2, 2]], [[0, 0, 2]]], [[[0, 1, 1]], [[1, 1, 2]]]]
)
def test_read_label_requires_a_color_map_for_trimmed_palettes(tmp_path, masks):
    images = list(map(trim_palette, masks))
    with pytest.raises(InputError, match="trimmed"):
        read_custom_labels(tmp_path, images, classes=THREE_CLASSES)
    label_map = dict(zip(map(tuple, COLORS.tolist()), THREE_CLASSES))
    assert read_custom_labels(tmp_path, images, classes=THREE_CLASSES, label_map=label_map) == masks


def test_read_label_rejects_reordered_palettes(tmp_path):
    image = make_palette_image([[0, 1, 2]], COLORS)
    with pytest.raises(InputError, match="reordered"):
        read_custom_labels(tmp_path, [image, image.remap_palette([0, 2, 1])], classes=THREE_CLASSES)


@pytest.mark.parametrize(
    "palettes",
    [
        [COLORS, COLORS + 7, COLORS],
        [COLORS, COLORS, COLORS[:2]],
        [[[0] * 3, [127] * 3, [255] * 3]] * 3,
        [np.zeros((256, 3))] * 3,
    ],
    ids=["two tools", "unused last color", "display levels", "all black"],
)
def test_read_label_uses_unchanged_palette_indices_as_ids(tmp_path, palettes):
    masks = [[[0, 1, 2]], [[0, 2, 2]], [[0, 1, 1]]]
    assert (
        read_custom_labels(
            tmp_path, list(map(make_palette_image, masks, palettes)), classes=THREE_CLASSES
        )
        == masks
    )


@pytest.mark.parametrize("color", [[0], [255], [0, 0, 0], [255, 255, 255], [200, 30, 30]])
def test_read_label_reads_a_mask_in_the_alpha_channel(tmp_path, color):
    masks = [
        np.dstack([*(mask * 0 + value for value in color), mask * 255]) for mask in BINARY_MASKS
    ]
    with pytest.raises(InputError, match="only 0 and 255"):
        read_custom_labels(tmp_path, masks, classes=TWO_CLASSES)
    labels = read_custom_labels(tmp_path, masks, classes=TWO_CLASSES, label_map=BINARY_MAP)
    assert labels == BINARY_MASKS.tolist()


def test_read_label_reads_a_mask_in_palette_transparency(tmp_path):
    masks = [make_palette_image(1 - mask, np.zeros((2, 3))) for mask in BINARY_MASKS]
    for mask in masks:
        mask.info["transparency"] = 1
    labels = read_custom_labels(tmp_path, masks, classes=TWO_CLASSES, label_map=BINARY_MAP)
    assert labels == BINARY_MASKS.tolist()


def test_read_label_rejects_alpha_only_if_it_divides_a_class(tmp_path):
    ids = np.array([[0, 0, 1, 2]], np.uint8)
    mask = np.dstack([ids, np.uint8([[0, 0, 255, 255]])])
    assert read_custom_labels(tmp_path, [mask], classes=THREE_CLASSES) == [ids.tolist()]
    mask[0, 0, 1] = 255
    with pytest.raises(InputError, match="differ in their alpha channel"):
        read_custom_labels(tmp_path, [mask], classes=THREE_CLASSES)


@pytest.mark.parametrize("mode", ["L", "1", "RGB", "LA"])
def test_dataset_check_rejects_binary_masks_without_classes(tmp_path, mode):
    masks = [Image.fromarray(mask * 255).convert(mode) for mask in BINARY_MASKS]
    with pytest.raises(InputError, match=r"only 0 and 255.*--classes"):
        read_custom_labels(tmp_path, masks)


def test_dataset_check_detects_mixed_binary_conventions(tmp_path):
    masks = [np.uint8([[0, 255 if index == 1 else 1]]) for index in range(60)]
    with pytest.raises(InputError, match=r"mix masks of 0 and 1.*001\.png"):
        read_custom_labels(tmp_path, masks, classes=TWO_CLASSES)
    dataset = SegFolder(tmp_path, classes=TWO_CLASSES, label_map={1: "weed", **BINARY_MAP})
    assert read_labels(dataset) == [[[0, 1]]] * 60


def test_read_label_resolves_gray_colors_by_other_masks(tmp_path):
    palette = np.uint8([[0, 0, 0], [255, 0, 0], [255, 255, 255]])
    masks = [palette[[[0, 1, 2]]], np.uint8([[0, 255, 255]])]
    labels = read_custom_labels(tmp_path, masks, classes=THREE_CLASSES, palette=palette.tolist())
    assert labels == [[[0, 1, 2]], [[0, 2, 2]]]


@pytest.mark.parametrize("scale", [1, 257])
def test_read_label_reads_16_bit_colors(tmp_path, scale):
    masks = [[[0, 1, 2]], [[0, 0, 0]]]
    for index, mask in enumerate(masks):
        path = write_sample(tmp_path, str(index), np.uint8(mask))
        cv2.imwrite(str(path), COLORS[mask][..., ::-1].astype(np.uint16) * scale)
    label_map = dict(zip(map(tuple, COLORS.tolist()), THREE_CLASSES))
    assert read_labels(SegFolder(tmp_path, classes=THREE_CLASSES, label_map=label_map)) == masks


def test_read_label_reports_ids_scaled_to_16_bits(tmp_path):
    with pytest.raises(InputError, match="scaled to 16 bits"):
        read_custom_labels(tmp_path, [np.uint16([[0, 65535]])], classes=TWO_CLASSES)


@pytest.mark.parametrize("interpolation", [cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA])
@pytest.mark.parametrize("size", [67, 150])
@pytest.mark.parametrize("ids", [[0, 1, 2], [0, 255], [2, 5, 8, 13]])
def test_dataset_check_rejects_interpolated_masks(tmp_path, ids, size, interpolation):
    settings = {
        2: dict(classes=TWO_CLASSES, label_map=BINARY_MAP),
        3: dict(classes=THREE_CLASSES),
    }.get(len(ids), {})
    mask = cv2.resize(make_blocks(ids), (size, size), interpolation=cv2.INTER_NEAREST)
    assert len(np.unique(read_custom_labels(tmp_path, [mask], **settings))) == len(ids)
    mask = cv2.resize(make_blocks(ids), (size, size), interpolation=interpolation)
    with pytest.raises(InputError, match="resized with interpolation"):
        read_custom_labels(tmp_path, [mask], **settings)


def test_dataset_check_accepts_a_mapped_boundary_class(tmp_path):
    mask = np.tile(np.uint8([0] * 8 + [1] + [2] * 8), (40, 1))
    with pytest.raises(InputError, match="class of boundaries"):
        read_custom_labels(tmp_path, [mask], classes=THREE_CLASSES)
    labels = read_custom_labels(
        tmp_path, [mask], classes=THREE_CLASSES, label_map=dict(enumerate(THREE_CLASSES))
    )
    assert labels == [mask.tolist()]


@pytest.mark.parametrize("dataset_class", SOURCE_ID_DATASETS)
def test_select_label_map_detects_train_ids(tmp_path, dataset_class):
    masks = [TRAIN_IDS[:, :-1], TRAIN_IDS]
    assert read_public_labels(tmp_path, dataset_class, masks) == [mask.tolist() for mask in masks]


@pytest.mark.parametrize("dataset_class", SOURCE_ID_DATASETS)
def test_select_label_map_rejects_converted_labels_without_255(tmp_path, dataset_class):
    with pytest.raises(InputError, match="seem converted"):
        read_public_labels(tmp_path, dataset_class, [np.minimum(TRAIN_IDS, 19)])


@pytest.mark.parametrize("masks", [[LABEL_IDS, TRAIN_IDS], [TRAIN_IDS, LABEL_IDS]])
def test_read_label_rejects_partly_converted_labels(tmp_path, masks):
    with pytest.raises(InputError, match="converted to train ids"):
        read_public_labels(tmp_path, GTAV, masks)


def test_read_label_rejects_train_ids_under_the_original_palette(tmp_path):
    palette = np.zeros((256, 3))
    palette[[7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]] = PALETTE
    with pytest.raises(InputError, match="converted to train ids"):
        read_public_labels(tmp_path, GTAV, [make_palette_image(TRAIN_IDS, palette)])


def test_select_label_map_rejects_synthia_labels_of_16_classes(tmp_path):
    with pytest.raises(InputError, match="seem converted"):
        read_public_labels(tmp_path, Synthia, [np.uint8([[0, 9, 12, 255]])])


@pytest.mark.parametrize(
    ("dataset_class", "cause"),
    [(BDD100K, "Cityscapes label ids"), (ACDC, "Cityscapes label ids"), (Mapillary, "converted")],
)
def test_read_label_reports_cityscapes_ids_in_other_datasets(tmp_path, dataset_class, cause):
    with pytest.raises(InputError, match=cause):
        read_public_labels(tmp_path, dataset_class, [LABEL_IDS])


def read_tiff_label(root, **settings):
    save_image(root / "images/a.png", make_random_image(1, 2))
    (root / "labels").mkdir(exist_ok=True)
    Path("a.tif").rename(root / "labels/a.tif")
    return read_labels(SegFolder(root, classes=TWO_CLASSES, serialize_data=False, **settings))


@pytest.mark.parametrize("label_map", [None, {0: "soil", 1: "weed"}, BINARY_MAP], ids=str)
@pytest.mark.parametrize("writer", ["tifffile", "fax"])
def test_read_label_reads_true_in_a_1_bit_tiff_as_foreground(tmp_path, writer, label_map):
    mask = np.array([[False, True]])
    if writer == "tifffile":
        tifffile.imwrite("a.tif", mask)
    else:
        pytest.importorskip("imagecodecs")
        Image.fromarray(mask).save("a.tif", compression="group4", tiffinfo={262: 0})
    assert read_tiff_label(tmp_path, label_map=label_map) == [[[0, 1]]]


@pytest.mark.parametrize("mask", [np.array([[False, True]]), np.uint8([[0, 255]])], ids=str)
def test_read_label_rejects_a_tiff_that_stores_white_as_zero(tmp_path, mask):
    tifffile.imwrite("a.tif", mask, photometric="miniswhite", software="ImageJ")
    with pytest.raises(InputError, match="stores white as 0"):
        read_tiff_label(tmp_path, label_map=BINARY_MAP)
