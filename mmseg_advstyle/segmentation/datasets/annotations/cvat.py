"""The XML format "CVAT for images 1.1"."""

import re
from array import array
from collections.abc import Mapping
from xml.etree.ElementTree import Element

import numpy as np

from ....errors import InputError
from .documents import ENTRY_ERRORS, build_entry_error, read_xml
from .shapes import Annotation, AnnotationFile, Shape, convert_box, rotate_polygon

_AREA_TAGS = ("polygon", "box", "ellipse", "mask")
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)


def read_cvat(path: str) -> AnnotationFile:
    """Read the export of a job, a task or a project."""
    annotations: list[Annotation] = []
    categories: list[str] = []
    warnings: list[str] = []

    def read_child(element: Element) -> None:
        if element.tag == "meta":
            categories.extend(name.text or "" for name in element.iterfind(".//label/name"))
        elif element.tag == "image":
            annotations.append(_parse_image(path, element, categories, warnings))
        elif element.tag == "track":
            raise InputError(
                f"{path} has the track {element.get('id')}, so it is in the format 'CVAT for "
                "video'. Export the task as 'CVAT for images', which has the shapes of each frame."
            )

    read_xml(path, read_child)
    return AnnotationFile("CVAT", annotations, categories, warnings)


def _parse_image(
    path: str, image: Element, categories: list[str], warnings: list[str]
) -> Annotation:
    location = prefix = f"{path}, image {image.get('name', image.get('id'))!r},"
    try:
        name, size = image.attrib["name"], (int(image.get("width", 0)), int(image.get("height", 0)))
        layers = []
        for index, element in enumerate(image, 1):
            entry = f"shape {index} ({element.tag})"
            location = f"{prefix} {entry},"
            if element.tag in _AREA_TAGS:
                kind, parts = _parse_geometry(element.tag, element.attrib)
                shape = Shape(entry, element.attrib["label"], kind, parts)
                if categories and (label := element.attrib["label"]) not in categories:
                    raise ValueError(f"the file's <labels> do not define its label {label!r}")
                layers.append((int(element.get("z_order", 0)), shape))
            elif element.tag != "tag":
                warnings.append(f"{prefix} {entry}: it has no area, and is skipped")
    except ENTRY_ERRORS as error:
        raise build_entry_error(location, error) from None
    shapes = [shape for _, shape in sorted(layers, key=lambda layer: layer[0])]
    return Annotation(path, name, size, shapes, directory=image.get("subset", ""))


def _parse_geometry(tag: str, attributes: Mapping[str, str]) -> "tuple[str, list[array[float]]]":
    def parse_numbers(*names: str) -> "array[float]":
        texts = re.findall(r"[^,;\s]+", " ".join(attributes[name] for name in names))
        return array("d", map(float, texts))

    if tag == "mask":
        box = array("d", [int(attributes[name]) for name in ("left", "top", "width", "height")])
        return "cvat_rle", [box, parse_numbers("rle")]
    rotation = float(attributes.get("rotation", 0))
    if tag == "box":
        left, top, right, bottom = parse_numbers("xtl", "ytl", "xbr", "ybr")
        polygon = convert_box(left, top, right - left, bottom - top, rotation)
    elif tag == "ellipse":
        x, y, x_radius, y_radius = parse_numbers("cx", "cy", "rx", "ry")
        offsets = [x_radius * np.cos(_ELLIPSE_ANGLES), y_radius * np.sin(_ELLIPSE_ANGLES)]
        polygon = rotate_polygon(np.transpose(offsets), (x, y), rotation)
    else:
        polygon = parse_numbers("points")
    return "coco_polygons", [polygon]  # CVAT's own mask export also rasterizes with pycocotools
