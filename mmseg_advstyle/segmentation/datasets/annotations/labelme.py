"""LabelMe's JSON format, which has one file for each image."""

import base64
from array import array
from collections.abc import Mapping
from typing import Any

from .documents import ENTRY_ERRORS, build_entry_error
from .shapes import Annotation, AnnotationFile, Shape


def parse_labelme(path: str, document: Mapping[str, Any]) -> AnnotationFile:
    """Convert a parsed file."""
    location, shapes = path, []
    try:
        size = int(document.get("imageWidth") or 0), int(document.get("imageHeight") or 0)
        for index, entry in enumerate(document["shapes"]):
            location = f"{path}, shapes[{index}],"
            points = array("d", [value for x, y in entry["points"] for value in (x, y)])
            kind, data = str(entry.get("shape_type") or "polygon"), b""
            if kind == "mask":
                kind, data = "png", base64.b64decode(entry["mask"])
            elif kind == "rotation" or (kind == "rectangle" and len(points) == 8):
                kind = "oriented_rectangle"  # as X-AnyLabeling stores its boxes
            shapes.append(Shape(f"shapes[{index}]", str(entry["label"]), kind, [points], data))
    except ENTRY_ERRORS as error:
        raise build_entry_error(location, error) from None
    annotation = Annotation(path, str(document.get("imagePath") or ""), size, shapes)
    return AnnotationFile("LabelMe", [annotation])
