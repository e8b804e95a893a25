import base64
import io
import math

import numpy as np
import pytest
from annotation_support import (
    CLASSES,
    make_coco_annotation,
    write_coco,
    write_cvat,
    write_json,
    write_labelme,
)
from PIL import Image
from support import make_random_image, save_image

from mmseg_advstyle.data.fingerprints import compute_sample_digests
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.data_check import SegmentationDataChecker
from mmseg_advstyle.segmentation.datasets.annotations import documents
from mmseg_advstyle.segmentation.datasets.annotations.shapes import (
    Annotation,
    Shape,
    rasterize_annotation,
)
from mmseg_advstyle.segmentation.datasets.folder import SegFolder

SQUARE = [[2, 1, 6, 1, 6, 4, 2, 4]]


def read_label(root, index=0, **settings):
    dataset = SegFolder(root, **dict(classes=CLASSES) | settings)
    SegmentationDataChecker().check_samples(dataset, is_target="subset" in settings)
    return dataset.read_pair(dataset.get_data_info(index))[1]


def make_label(*boxes, background=0):
    label = np.full((8, 12), background, np.uint8)
    for value, rows, columns in boxes:
        label[slice(*rows), slice(*columns)] = value
    return label


def test_rasterize_annotation_equals_the_coco_library():
    coco_masks = pytest.importorskip("faster_coco_eval").mask
    rng = np.random.default_rng(0)
    for _ in range(50):
        width, height = rng.integers(1, 300, 2).tolist()
        polygons = (rng.uniform(-0.2, 1.2, (2, 5, 2)) * [width, height]).reshape(2, -1)
        encoding = coco_masks.merge(coco_masks.frPyObjects(polygons.tolist(), height, width))
        for shape in (
            Shape("", "a", "coco_polygons", polygons.tolist()),
            Shape("", "a", "coco_rle", [[height, width], []], encoding["counts"]),
        ):
            label = rasterize_annotation(Annotation("", "", (width, height), [shape]), {"a": 1}, 0)
            assert np.array_equal(label, coco_masks.decode(encoding))


def test_seg_folder_draws_smaller_coco_objects_over_larger_ones(tmp_path):
    crowd = dict(size=[8, 12], counts=[24, 48, 24])
    entries = [
        make_coco_annotation(SQUARE),
        make_coco_annotation(crowd, category_id="7", iscrowd=1),
        make_coco_annotation([], bbox=[10, 6, 2, 2]),
    ]
    write_coco(tmp_path, entries, ["a.png", "b.png"])
    expected = make_label((1, (0, 8), (3, 9)), (2, (1, 4), (2, 6)), (2, (6, 8), (10, 12)))
    assert np.array_equal(read_label(tmp_path), expected)
    assert not read_label(tmp_path, 1).any()
    settings = dict(classes=["a", "crop"], background="ignore", category_map={"*": "a"})
    assert np.array_equal(read_label(tmp_path, **settings), np.uint8([255, 1, 0])[expected])


@pytest.mark.parametrize(
    ("file", "directory", "stated_name"),
    [
        ("annotations/instances_train2017.json", "train2017", "a b.png"),
        ("annotations/instances_Train.json", "images/Train", "A B.PNG"),
        ("train/_annotations.coco.json", "train", "a b.png"),
        ("result.json", "images", "images\\a b.png"),
        ("result.json", "images", "..\\..\\label-studio\\media\\upload\\4\\a b.png"),
        ("result.json", "images", "/data/local-files/?d=site/a%20b.png"),
    ],
)
def test_seg_folder_finds_the_images_of_coco_layouts(tmp_path, file, directory, stated_name):
    entries = [make_coco_annotation(SQUARE)]
    fields = dict(file_name=stated_name, width=None)
    path = write_coco(tmp_path, entries, ["a b.png"], file, directory, **fields)
    write_coco(tmp_path, [], ["a b.png"], "valid/_annotations.coco.json", "valid")
    (tmp_path / "notes.json").write_text("{not JSON")
    expected = make_label((2, (1, 4), (2, 6)))
    assert np.array_equal(read_label(tmp_path, subset="train"), expected)
    assert np.array_equal(read_label(path), expected)
    assert not read_label(tmp_path, subset="val").any()


def test_seg_folder_skips_coco_files_of_other_tasks(tmp_path):
    for name in ("instances_default", "person_keypoints_default"):
        write_coco(tmp_path, [make_coco_annotation(SQUARE)], file=f"annotations/{name}.json")
    save_image(tmp_path / "annotations/panoptic/a.png", make_random_image())
    assert read_label(tmp_path).sum() == 24


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (dict(segmentation=[[1, 1, 5, 5]]), "polygon has 2 points, but needs at least 3"),
        (dict(segmentation=[[1, 1, 5, 5, 3, 4, 2]]), "odd number of coordinates"),
        (dict(segmentation=[[1, 1, 5, 5, 3, math.nan]]), "coordinate nan"),
        (dict(segmentation=[[1, 1, 5, 5, 3, 1e9]]), "far outside 12x8"),
        (dict(segmentation=[[0, 0, 24, 24] * 30_000]), "longer than 2,000,000"),
        (dict(segmentation=[["a"] * 6]), "is invalid"),
        (dict(segmentation=dict(size=[8, 12], counts=[5, 5])), "sum to 10, but 12x8 is 96"),
        (dict(segmentation=dict(size=[8, 12], counts=[-4, 100])), "negative"),
        (dict(segmentation=dict(size=[8, 12], counts="55")), "sum to 10"),
        (dict(segmentation=dict(size=[8, 12], counts="5o")), "not a compressed COCO string"),
        (dict(segmentation=dict(size=[12, 8], counts=[96])), r"size \[12, 8\]"),
        (dict(segmentation=[]), "lacks the field 'bbox'"),
        (dict(category_id=3), "does not define its category_id 3"),
        (dict(category_id=0), "category 'plants' is not one of the classes"),
        (dict(image_id=3), "does not define its image_id 3"),
    ],
)
def test_seg_folder_names_the_invalid_coco_annotation(tmp_path, fields, message):
    write_coco(tmp_path, [make_coco_annotation(SQUARE), make_coco_annotation(SQUARE) | fields])
    pattern = rf"instances_default\.json, .*annotations\[1\] \(id 41\).*{message}"
    with pytest.raises(InputError, match=pattern):
        read_label(tmp_path)


def test_seg_folder_warns_of_a_polygon_without_area(tmp_path):
    write_coco(tmp_path, [make_coco_annotation(p) for p in (SQUARE, [[1, 1, 1, 1, 2, 2, 5, 5]])])
    (warning,) = SegFolder(tmp_path, classes=CLASSES).annotation_warnings
    assert "annotations[1] (id 41): the polygon is degenerate" in warning


def test_seg_folder_rejects_normalized_coordinates(tmp_path):
    write_coco(tmp_path, [make_coco_annotation([[0.1, 0.1, 0.4, 0.1, 0.4, 0.3]])])
    with pytest.raises(InputError, match="cover no pixel"):
        read_label(tmp_path)


def test_seg_folder_rejects_missing_resized_and_repeated_images(tmp_path):
    write_coco(tmp_path, [make_coco_annotation(SQUARE)], ["a.png", "b.png"])
    (tmp_path / "images/default/b.png").unlink()
    save_image(tmp_path / "other/b.png", make_random_image())
    with pytest.raises(InputError, match=r"default\.json, image 'b\.png': the image is missing"):
        read_label(tmp_path)
    assert read_label(tmp_path, exclude=["b.png"]).any()
    write_coco(tmp_path, [], width=24)
    with pytest.raises(InputError, match=r"image 'a\.png': its size is stated as 24x8.*is 12x8"):
        read_label(tmp_path)
    write_coco(tmp_path, [], file="copy.json")
    with pytest.raises(InputError, match=r"copy\.json.* both match the sample"):
        read_label(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"images": ' + "[" * 5000, r"a\.json is nested deeper than 32"),
        ("a.json", '{"images": ["\\"' + "[" * 50 + '", ', r"a\.json is not valid.*line 1"),
        ("a.json", '{"images": [' + " " * 2**14, r"a\.json is larger than"),
        ("a.xml", "<annotations>" + "<a>" * 50, r"a\.xml, line 1, is nested deeper than 32"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', r"a\.xml, line 1.*entity 'b'"),
        ("a.xml", "<annotations><image", r"a\.xml is not valid XML.*line 1"),
        ("a.xml", '<annotations><track id="3"/></annotations>', "track 3.*'CVAT for images'"),
        ("a.json", "[]", "Expected .* COCO, LabelMe, CVAT .* holds a.json"),
        ("_annotations.coco.json", "\n", r"_annotations\.coco\.json is empty"),
    ],
    ids=range(9),
)
def test_seg_folder_rejects_invalid_documents(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(documents, "MAX_FILE_BYTES", 2**14)
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        SegFolder(tmp_path)


@pytest.mark.parametrize(
    ("kind", "points", "area", "inside", "outside"),
    [
        ("polygon", [[10, 10], [50, 10], [10, 30]], 440, (12, 28), (48, 28)),
        ("rectangle", [[50, 30], [10, 10]], 41 * 21, (50, 30), (51, 30)),
        ("oriented_rectangle", [[30, 0], [50, 20], [30, 40], [10, 20]], 841, (48, 20), (48, 5)),
        ("circle", [[30, 20], [39, 32]], math.pi * 15.5**2, (44, 20), (44, 33)),
        ("line", [[10, 20], [50, 20]], 410, (30, 24), (30, 27)),
        ("linestrip", [[10, 10], [50, 10], [50, 30]], 610, (50, 25), (30, 20)),
        ("point", [[30, 20]], math.pi * 5.5**2, (34, 20), (37, 20)),
        ("points", [[10, 20], [40, 20]], 2 * math.pi * 5.5**2, (40, 20), (25, 20)),
    ],
)
def test_seg_folder_draws_labelme_shapes(tmp_path, kind, points, area, inside, outside):
    write_labelme(tmp_path, [dict(label="Weed", shape_type=kind, points=points)], (60, 45))
    label = read_label(tmp_path)
    assert (label == 2).sum() == pytest.approx(area, rel=0.05)
    assert (label[inside[::-1]], label[outside[::-1]]) == (2, 0)


def test_seg_folder_draws_labelme_shapes_in_order(tmp_path):
    file = io.BytesIO()
    Image.fromarray(np.uint8([[1, 1, 0], [1, 1, 0]])).save(file, "png")
    mask = dict(mask=base64.b64encode(file.getvalue()).decode(), shape_type="mask")
    shapes = [
        dict(label="weed", points=[[1, 1], [2, 2]], shape_type="rectangle"),
        dict(label="crop", points=[[0, 0], [5, 0], [5, 7], [0, 7]]),
        dict(label="__ignore__", points=[[4, 3], [6, 4]], **mask),
        dict(label="_background_", points=[[0, 7], [11, 7]], shape_type="rectangle"),
    ]
    write_labelme(tmp_path, shapes)
    unlabeled_path = save_image(tmp_path / "b.png", make_random_image())
    expected = make_label((1, (0, 7), (0, 6)), (255, (3, 5), (4, 6)))
    assert np.array_equal(read_label(tmp_path), expected)
    summary = SegFolder(tmp_path, classes=CLASSES, name="x").metainfo["domains"]["x"]
    assert summary["images_without_label"] == [str(unlabeled_path)]
    write_labelme(tmp_path, [dict(shapes[2], mask="AAAA")])
    with pytest.raises(InputError, match=r"a\.json, .*shapes\[0\]: the mask is not a valid PNG"):
        read_label(tmp_path)


def test_seg_folder_aligns_shapes_with_the_upright_image(tmp_path):
    shapes = [dict(label="weed", points=[[0, 0], [5, 7]], shape_type="rectangle")]
    exif = Image.Exif()
    exif[274] = 3
    pixels = make_label((255, (0, 8), (6, 12)))
    save_image(tmp_path / "a.png", pixels, exif=exif)
    write_json(tmp_path / "a.json", dict(shapes=shapes, imagePath="a.png"))
    dataset = SegFolder(tmp_path, classes=CLASSES)
    image, label = dataset.read_pair(dataset.get_data_info(0))
    assert np.array_equal(image[..., 0] == 255, label == 2)


def test_seg_folder_draws_cvat_shapes_by_z_order(tmp_path):
    write_cvat(
        tmp_path,
        '<mask label="weed" z_order="1" rle="1, 2, 1, 2" left="3" top="2" width="3" height="2"/>'
        '<polygon label="crop" z_order="0" points="0,0;5.0,0;5,8;0,8"/>'
        '<box label="weed" xtl="7" ytl="3" xbr="13" ybr="5" rotation="90"/>'
        '<polyline label="row" points="0,0;9,9"/><tag label="rain"/>',
    )
    expected = make_label((1, (0, 8), (0, 5)), (2, (2, 4), (4, 6)), (2, (1, 7), (9, 11)))
    assert np.array_equal(read_label(tmp_path), expected)
    write_cvat(tmp_path, '<ellipse label="crop" cx="6" cy="4" rx="5" ry="1" rotation="30"/>')
    label = read_label(tmp_path)
    assert (label[5, 8], label[2, 8]) == (1, 0) and label.sum() == pytest.approx(16, abs=2)
    write_cvat(tmp_path, '<mask label="weed" rle="1, 2" left="3" top="2" width="3" height="2"/>')
    with pytest.raises(InputError, match=r"xml, image 'a', shape 1 \(mask\).*sum to 3"):
        read_label(tmp_path)


def test_seg_folder_rejects_a_cvat_label_that_the_file_does_not_define(tmp_path):
    write_cvat(tmp_path, '<polygon label="crop" points="0,0;5,0;5,8"/>')
    path = tmp_path / "annotations.xml"
    meta = "<meta><job><labels><label><name>weed</name></label></labels></job></meta>"
    path.write_text(path.read_text().replace("<image ", f"{meta}<image "))
    with pytest.raises(InputError, match=r"xml, image 'a', shape 1 .*define its label 'crop'"):
        read_label(tmp_path)
    path.write_text(path.read_text().replace("crop", "weed"))
    assert read_label(tmp_path).max() == 2


def test_seg_folder_caches_and_fingerprints_each_annotated_image_separately(tmp_path):
    write_coco(tmp_path / "data", [make_coco_annotation(SQUARE)], ["a.png", "b.png"])
    first, second = (SegFolder("data", classes=CLASSES, exclude=name) for name in "ba")
    assert (first.get_cat_ids(0), second.get_cat_ids(0)) == ([0, 2], [0])
    assert compute_sample_digests(first) != compute_sample_digests(second)
    for classes in (CLASSES, ["background", "weed"]):
        dataset = SegFolder("data", classes=classes, cache_dir="cache")
        assert dataset[0]["label"].max() == classes.index("weed")
