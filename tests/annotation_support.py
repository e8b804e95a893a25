"""Writers of small annotation files, for images of 12x8 pixels."""

import json

import pytest
from support import make_random_image, save_image

CLASSES = ["background", "crop", "weed"]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    return path


def make_coco_annotation(segmentation, **fields):
    return dict(id=41, image_id=1, category_id=90, segmentation=segmentation) | fields


def write_coco(
    root,
    annotations,
    names=("a.png",),
    file="annotations/instances_default.json",
    directory="images/default",
    **image_fields,
):
    pytest.importorskip("faster_coco_eval")
    images = []
    for index, name in enumerate(names, 1):
        save_image(root / directory / name, make_random_image())
        images.append(dict(id=index, file_name=name, width=12, height=8) | image_fields)
    categories = [dict(id=90, name="weed"), dict(id=7, name="crop"), dict(id=0, name="plants")]
    document = dict(images=images, annotations=annotations, categories=categories)
    return write_json(root / file, document)


def write_labelme(root, shapes, size=(12, 8)):
    save_image(root / "a.png", make_random_image(*size[::-1]))
    document = dict(shapes=shapes, imagePath="..\\old\\name.png", imageData=None)
    return write_json(root / "a.json", document | dict(imageWidth=size[0], imageHeight=size[1]))


def write_cvat(root, shapes, prolog=""):
    pytest.importorskip("faster_coco_eval")
    save_image(root / "images/a.PNG", make_random_image())
    image = f'<image id="0" name="a" width="12" height="8">{shapes}</image>'
    (root / "annotations.xml").write_text(f"{prolog}<annotations>{image}</annotations>")
