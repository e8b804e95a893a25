"""COCO's JSON format for instance and stuff segmentation."""

from array import array
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ....errors import InputError
from .documents import ENTRY_ERRORS, build_entry_error
from .shapes import Annotation, AnnotationFile, Shape, convert_box

_USED_FIELDS = ("id", "image_id", "category_id")


def compact_object(entry: dict[str, Any]) -> dict[str, Any]:
    """Replace an annotation's polygons by arrays during parsing, at a quarter of the memory."""
    if (polygons := entry.get("segmentation")) and isinstance(polygons, list):
        with suppress(*ENTRY_ERRORS):  # `parse_coco` reports it
            if parts := [array("d", polygon) for polygon in polygons if polygon != []]:
                return {key: entry[key] for key in _USED_FIELDS} | {"segmentation": parts}
    return entry


def parse_coco(path: str, document: dict[str, Any]) -> AnnotationFile:
    """Convert a parsed file, whose ``annotations`` are consumed."""

    def parse_image(entry: Mapping[str, Any]) -> Annotation:
        size = int(entry.get("width") or 0), int(entry.get("height") or 0)
        return Annotation(path, str(entry["file_name"]), size, [], is_ordered=False)

    for section in ("images", "categories", "annotations"):
        if not isinstance(document.get(section), list):
            raise InputError(f"{path} has no list of {section!r}. Export it again as COCO.")
    images = _index_entries(path, document, "images", parse_image)
    categories = _index_entries(path, document, "categories", lambda entry: str(entry["name"]))
    box_locations, entries = [], document["annotations"]
    for index, entry in enumerate(entries):
        entries[index], name = None, f"annotations[{index}]"
        try:
            name += f" (id {entry['id']})" if "id" in entry else ""
            if "segments_info" in entry:
                raise ValueError("it is panoptic, but only instance and stuff files are read")
            for field, table in (("image_id", images), ("category_id", categories)):
                if str(entry[field]) not in table:
                    raise ValueError(f"the file does not define its {field} {entry[field]!r}")
            image, category = images[str(entry["image_id"])], categories[str(entry["category_id"])]
            segmentation = entry.get("segmentation")
            if not segmentation or segmentation == [[]]:
                x, y, width, height = entry["bbox"]
                rotation = (entry.get("attributes") or {}).get("rotation", 0)  # from CVAT
                segmentation = [convert_box(x, y, width, height, rotation)]
                box_locations.append(name)
            image.shapes.append(Shape(name, category, *_parse_segmentation(segmentation)))
        except ENTRY_ERRORS as error:
            raise build_entry_error(f"{path}, {name},", error) from None
    warnings = [f"{path}, {name}: it has only a box, which is filled" for name in box_locations]
    ids = sorted(categories, key=lambda text: (len(text), text))
    return AnnotationFile("COCO", list(images.values()), [categories[i] for i in ids], warnings)


def _index_entries[T](
    path: str, document: Mapping[str, Any], section: str, parse: Callable[[Mapping[str, Any]], T]
) -> dict[str, T]:
    """Return the entries of ``section`` by their id, which may be a number or a string."""
    table: dict[str, T] = {}
    for index, entry in enumerate(document[section]):
        try:
            if str(entry["id"]) in table:
                raise ValueError(f"an earlier entry also has the id {entry['id']!r}")
            table[str(entry["id"])] = parse(entry)
        except ENTRY_ERRORS as error:
            raise build_entry_error(f"{path}, {section}[{index}],", error) from None
    return table


def _parse_segmentation(value: Any) -> "tuple[str, list[array[float]], bytes]":
    if isinstance(value, dict):
        size, counts = array("d", value["size"]), value["counts"]
        if isinstance(counts, str):
            return "coco_rle", [size, array("d")], counts.encode()
        return "coco_rle", [size, array("d", counts)], b""
    polygons = [value] if isinstance(value[0], (int, float)) else value
    parts = [part if isinstance(part, array) else array("d", part) for part in polygons]
    return "coco_polygons", parts, b""
