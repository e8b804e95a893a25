import numpy as np
import pytest
from annotation_support import write_labelme
from support import make_palette_image, make_random_image, save_image, write_sample

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.class_inference import LabelOptions, infer_classes
from mmseg_advstyle.segmentation.datasets.cityscapes_classes import CLASSES, PALETTE
from mmseg_advstyle.segmentation.datasets.folder import SegFolder
from mmseg_advstyle.segmentation.datasets.layout_detection import detect_layout

BLACK, RED, BLUE = (0, 0, 0), (255, 0, 0), (0, 0, 255)
BINARY, BACKGROUND_WEED = ["background", "foreground"], ["background", "weed"]


def make_stripes(values):
    return np.uint8([values]).repeat(2, 0).repeat(2, 1)


def infer_and_read(root, **options):
    """Return the inferred classes, and the class index of each stripe in the last mask."""
    classes, (settings,) = infer_classes([detect_layout(root)], LabelOptions(**options))
    dataset = SegFolder(root, classes=classes, **settings)
    return classes, dataset.read_label(dataset.get_data_info(len(dataset) - 1))[0, ::2].tolist()


@pytest.mark.parametrize(
    ("values", "given_classes", "classes", "indices"),
    [
        ([0, 255], None, BINARY, [0, 1]),
        ([0, 1], None, BINARY, [0, 1]),
        ([255, 0], ["soil", "weed"], ["soil", "weed"], [1, 0]),
        ([BLACK, (255, 255, 255)], None, BINARY, [0, 1]),
        ([RED, BLACK], ["soil", "weed"], ["soil", "weed"], [1, 0]),
        ([RED, BLACK], None, BINARY, [1, 0]),
        ([0, 1, 255], ["soil", "weed"], ["soil", "weed"], [0, 1, 255]),
        ([0, 2, 255, 1], None, ["class_0", "class_1", "class_2"], [0, 2, 255, 1]),
        ([0, 255, 127], None, ["class_0", "class_127", "class_255"], [0, 2, 1]),
        ([RED, BLACK, BLUE], None, ["color_000000", "color_0000ff", "color_ff0000"], [2, 0, 1]),
        ([0, 13, 255], None, list(CLASSES), [0, 13, 255]),
        ([PALETTE[0], PALETTE[13]], None, list(CLASSES), [0, 13]),
    ],
)
def test_infer_classes_maps_mask_values(tmp_path, values, given_classes, classes, indices):
    write_sample(tmp_path, "a", make_stripes(values))
    assert infer_and_read(tmp_path, classes=given_classes) == (classes, indices)


def test_infer_classes_finds_a_class_outside_its_sample(tmp_path):
    for index in range(70):
        write_sample(tmp_path, f"{index:02}", make_stripes([0, 1 if index == 1 else 255]))
    assert infer_and_read(tmp_path) == (["class_0", "class_1"], [0, 255])


def test_infer_classes_reads_a_palette_by_index_only_if_all_masks_share_it(tmp_path):
    for name, palette in (("a", [BLACK, RED, BLUE]), ("b", [BLACK, RED, BLUE])):
        write_sample(tmp_path, name, make_palette_image(make_stripes([0, 1, 2]), palette))
    assert infer_and_read(tmp_path) == (["class_0", "class_1", "class_2"], [0, 1, 2])
    write_sample(tmp_path, "b", make_palette_image(make_stripes([0, 1]), [RED, BLACK]))
    assert infer_and_read(tmp_path)[1] == [2, 0]


def test_infer_classes_rejects_ambiguous_colors_and_blurred_edges(tmp_path):
    write_sample(tmp_path, "a", make_stripes([RED, BLACK, BLUE]))
    with pytest.raises(InputError, match="#000000, #0000ff, #ff0000, whose order"):
        infer_and_read(tmp_path, classes=["soil", "crop", "weed"])
    write_sample(tmp_path, "a", np.uint8([[0, 0, 128, 255, 255]] * 2))
    with pytest.raises(InputError, match="unknown label id 128"):
        infer_and_read(tmp_path)


@pytest.mark.parametrize(
    "text", ["0,soil\n9,sugar beet\n7,ignore", "name;id\nsoil;0\nsugar beet;9\nIgnore;7"]
)
def test_infer_classes_takes_the_names_in_a_label_map(tmp_path, text):
    write_sample(tmp_path, "a", make_stripes([9, 7, 0]))
    (tmp_path / "map.csv").write_text(text)
    expected = ["soil", "sugar beet"], [1, 255, 0]
    assert infer_and_read(tmp_path, label_map=str(tmp_path / "map.csv")) == expected


def test_infer_classes_reads_pascal_voc_with_its_label_map_and_subsets(tmp_path):
    root = tmp_path / "VOCdevkit/VOC2012"
    for name in "abc":
        mask = make_stripes([RED, BLACK, (224, 224, 192), (128, 128, 0)])
        save_image(root / f"JPEGImages/{name}.jpg", make_random_image(2, 8))
        save_image(root / f"SegmentationClass/{name}.png", mask)
    rows = "# label:color_rgb:parts:actions\r\nweed:255,0,0::\r\nbackground:0,0,0::\r\n"
    (root / "labelmap.txt").write_text(f"{rows}person:0,0,9:head,hand:\nsugar beet:::\n")
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/val.txt").write_text("b\n")
    classes = ["background", "weed", "person", "sugar beet"]
    assert infer_and_read(tmp_path) == (classes, [1, 0, 255, 3])
    dataset = SegFolder(tmp_path, classes=classes, subset="train")
    assert [dataset.get_data_info(index)["key"] for index in range(len(dataset))] == ["a", "c"]


@pytest.mark.parametrize(
    ("options", "classes", "indices"),
    [
        ({}, ["background", "Crop", "weed"], [2, 1, 1, 0]),
        (dict(classes=["weed", "crop"]), ["background", "weed", "crop"], [1, 2, 2, 0]),
        (dict(classes=["soil", "crop", "weed"]), ["soil", "crop", "weed"], [2, 1, 1, 0]),
        (dict(classes=["weed"], category_map={"*": "ignore"}), BACKGROUND_WEED, [1, 255, 255, 0]),
        (dict(background="ignore"), ["Crop", "weed"], [1, 0, 0, 255]),
        (dict(category_map={"crop": "background"}), BACKGROUND_WEED, [1, 0, 0, 0]),
        (dict(pretrained_classes=["weed", "a", "crop"]), ["weed", "a", "crop"], [0, 2, 2, 255]),
    ],
)
def test_infer_classes_selects_the_background_of_shapes(tmp_path, options, classes, indices):
    shapes = [
        dict(label=name, points=[[2 * index, 0], [2 * index + 1, 1]], shape_type="rectangle")
        for index, name in enumerate(["weed", "Crop", "crop"])
    ]
    write_labelme(tmp_path, shapes, (8, 2))
    assert infer_and_read(tmp_path, **options) == (classes, indices)


@pytest.mark.parametrize(
    ("image_name", "label_name"),
    [
        ("images/{}.jpg", "labels/{}_mask.png"),
        ("Imgs/x/frame{}.jpg", "Masks/x/mask_frame{}.png"),
        ("images/img_{}_sat.jpg", "masks/GT_{}.png"),
        ("Train/images/{}.jpg", "Train/masks/{}_mask.png"),
        ("train/{}.jpg", "train/{}_mask.png"),
    ],
)
def test_detect_layout_pairs_names_by_their_pattern(tmp_path, image_name, label_name):
    expected = {
        tuple(
            str(save_image(tmp_path / name.format(number), make_stripes([0])))
            for name in (image_name, label_name)
        )
        for number in (1, 11, 12)
    }
    layout = detect_layout(tmp_path)
    assert {(layout.images[key], layout.labels[key]) for key in layout.list_keys()} == expected


def test_seg_folder_does_not_pair_different_images_by_their_numbers(tmp_path):
    for name in ("images/day_1", "images/day_2", "labels/night_1", "labels/night_2"):
        save_image(tmp_path / f"{name}.png", make_stripes([0]))
    with pytest.raises(InputError, match=r"images/day_1\.png.*labels/night_1\.png"):
        SegFolder(tmp_path)
