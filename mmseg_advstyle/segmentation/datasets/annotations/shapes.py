"""The shapes of an annotated image, their validation, and their rasterization to a label map."""

import io
import math
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ....errors import InputError

MAX_OUTLINE_LENGTH = 2_000_000
"""The limit of a polygon's perimeter in pixels, to which rasterization memory is proportional."""

_LINE_WIDTH, _POINT_RADIUS = 10, 5  # as in LabelMe's own conversion
_POINT_COUNTS = {
    "coco_polygons": (3, math.inf),
    "polygon": (3, math.inf),
    "oriented_rectangle": (4, 4),
    "rectangle": (2, 2),
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (2, math.inf),
    "point": (1, 1),
    "points": (1, math.inf),
    "png": (2, 2),
}

type Size = tuple[int, int]
"""Width and height."""


class Shape(NamedTuple):
    """One object.

    Attributes:
        entry: Its identifier in the annotation file, for messages.
        category: Its class name in that file.
        kind: How ``parts`` and ``data`` encode it. ``coco_polygons``: one part for each polygon.
            ``coco_rle``: the height and width, then column-major run lengths, which are in
            ``data`` if they are compressed. ``cvat_rle``: left, top, width and height, then
            row-major run lengths. ``png``: two corners, and the file in ``data``. Other kinds
            are LabelMe's shape types, with one part.
        parts: Arrays of numbers. Points are stored as ``x, y, x, y, ...``.
    """

    entry: str
    category: str
    kind: str
    parts: "Sequence[array[float]]"
    data: bytes = b""


class Annotation(NamedTuple):
    """The objects of one image.

    Attributes:
        path: The annotation file.
        image_name: The image's path as that file states it.
        size: The size of the annotated image. 0 stands for an unstated value.
        shapes: From back to front, if ``is_ordered``. Otherwise smaller ones cover larger ones.
        directory: A subdirectory that ``image_name`` may be relative to.
    """

    path: str
    image_name: str
    size: Size
    shapes: list[Shape]
    is_ordered: bool = True
    directory: str = ""

    def describe_entry(self, shape: Shape | None = None) -> str:
        """Name the file, the image and optionally one shape."""
        return f"{self.path}, image {self.image_name!r}" + (f", {shape.entry}" if shape else "")

    def to_bytes(self) -> bytes:
        """Serialize what determines the label map, for fingerprints."""
        chunks = [repr(self.size).encode()]
        for shape in self.shapes:
            chunks += [ascii(shape.category + shape.kind).encode(), *map(bytes, shape.parts)]
            chunks.append(shape.data)
        return b"\0".join(chunks)


class AnnotationFile(NamedTuple):
    """The contents of a file.

    Attributes:
        categories: The declared class names, in order.
        warnings: The entries that are skipped or approximated.
    """

    format_name: str
    annotations: list[Annotation]
    categories: Sequence[str] = ()
    warnings: Sequence[str] = ()


def rotate_polygon(offsets: np.ndarray, center: Sequence[float], degrees: float) -> "array[float]":
    """Rotate the (N, 2) ``offsets`` clockwise, and return them as points around ``center``."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return array("d", (offsets @ [[cos, sin], [-sin, cos]] + center).ravel())


def convert_box(x: float, y: float, width: float, height: float, degrees: float) -> "array[float]":
    """Return the corners of a box that is rotated about its center."""
    offsets = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * [width / 2, height / 2]
    return rotate_polygon(offsets, (x + width / 2, y + height / 2), degrees)


def has_no_area(shape: Shape) -> bool:
    """Return whether ``shape`` consists of polygons whose points are collinear."""

    def is_collinear(points: Sequence[float]) -> bool:
        dx = dy = 0.0
        for index in range(2, len(points) - 1, 2):
            x, y = points[index] - points[0], points[index + 1] - points[1]
            if dx * y != dy * x:
                return False
            if x or y:
                dx, dy = x, y
        return len(points) >= 6

    return shape.kind in ("coco_polygons", "polygon") and all(map(is_collinear, shape.parts))


def check_annotation(annotation: Annotation, class_indices: Mapping[str, int]) -> None:
    """Raise an ``InputError`` for the first shape that is invalid or not in ``class_indices``."""
    for shape in annotation.shapes:
        if shape.category not in class_indices:
            raise InputError(
                f"{annotation.describe_entry(shape)}: the category {shape.category!r} is not one "
                "of the classes. Add it to `classes` (--classes), or give it a class or 'ignore' "
                "in `category_map` (--category-map)."
            )
        with _convert_errors(annotation, shape):
            if shape.kind.endswith("_rle"):
                _decode_runs(shape, annotation.size)
            else:
                _check_points(shape, annotation.size)


def rasterize_annotation(
    annotation: Annotation, class_indices: Mapping[str, int], background_index: int
) -> np.ndarray:
    """Return the class indices of ``annotation``, (H, W) uint8."""
    check_annotation(annotation, class_indices)
    size, canvas = annotation.size, Image.new("L", annotation.size, background_index)
    layers = [(shape, _decode_runs(shape, size)) for shape in annotation.shapes]
    if not annotation.is_ordered:
        layers.sort(key=lambda layer: -layer[1][1::2].sum())
    for shape, runs in layers:
        value = class_indices[shape.category]
        with _convert_errors(annotation, shape):
            if shape.kind == "png":
                corner = round(shape.parts[0][0]), round(shape.parts[0][1])
                canvas.paste(value, corner, _decode_png(shape.data, size))
            elif shape.kind == "cvat_rle":
                left, top, width, height = map(int, shape.parts[0])
                mask = _expand_runs(runs).reshape(height, width)
                canvas.paste(value, (left, top), Image.fromarray(mask))
            elif shape.kind.startswith("coco_"):
                _draw_columns(canvas, runs, value)
            else:
                _draw_outline(ImageDraw.Draw(canvas), shape.kind, list(shape.parts[0]), value)
    return np.array(canvas)


@contextmanager
def _convert_errors(annotation: Annotation, shape: Shape) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(
            f"{annotation.describe_entry(shape)}: {error}. Correct or delete the shape, or add the "
            "image to the data set's `exclude`."
        ) from None


def _check_points(shape: Shape, size: Size) -> None:
    if shape.kind not in _POINT_COUNTS:
        raise ValueError(f"the shape type {shape.kind!r} is unknown")
    (min_count, max_count), side = _POINT_COUNTS[shape.kind], max(size)
    name = {"coco_polygons": "polygon", "png": "mask"}.get(shape.kind, shape.kind)
    for points in shape.parts:
        if len(points) % 2:
            raise ValueError(f"the {name} has an odd number of coordinates, {len(points)}")
        if not min_count <= len(points) // 2 <= max_count:
            expected = f"{'at least ' * (min_count < max_count)}{min_count}"
            raise ValueError(f"the {name} has {len(points) // 2} points, but needs {expected}")
        if math.isnan(sum(points)) or min(points) < -side or max(points) > 2 * side:
            value = next(value for value in points if not -side <= value <= 2 * side)
            raise ValueError(f"the coordinate {value} is far outside {size[0]}x{size[1]} pixels")
        if 3 * side * len(points) > MAX_OUTLINE_LENGTH:
            length = np.hypot(*np.diff(np.reshape(points, (-1, 2)), axis=0).T).sum()
            if length > MAX_OUTLINE_LENGTH:
                raise ValueError(f"the outline is longer than {MAX_OUTLINE_LENGTH:,} pixels")


def _decode_runs(shape: Shape, size: Size) -> np.ndarray:
    """Return the alternating run lengths of 0 and 1, or none for a shape of LabelMe."""
    if shape.kind == "coco_polygons":
        # Installing pycocotools itself makes MMPretrain import models that fail on transformers 5.
        from faster_coco_eval import mask as coco_masks

        encodings = coco_masks.frPyObjects(list(map(list, shape.parts)), size[1], size[0])
        return _decompress_runs(coco_masks.merge(encodings)["counts"])
    if not shape.kind.endswith("_rle"):
        return np.empty(0, np.int64)
    header, counts = shape.parts
    runs = _decompress_runs(shape.data) if shape.data else np.array(counts)
    if shape.kind == "coco_rle":
        if tuple(header) != size[::-1]:
            raise ValueError(
                f"the RLE has the size [{', '.join(f'{side:g}' for side in header)}], but the "
                f"image's height and width are {list(size[::-1])}"
            )
        width, height = size
    else:
        width, height = map(int, header[2:])
        if min(width, height) < 1 or max(map(abs, header)) > 2 * max(size):
            raise ValueError(f"the mask's box is empty or far outside {size[0]}x{size[1]} pixels")
    if not (runs >= 0).all() or (runs != np.floor(runs)).any():
        raise ValueError("the RLE has a count that is negative or not an integer")
    if (total := runs.sum(dtype=float)) != width * height:
        raise ValueError(
            f"the RLE's counts sum to {total:.0f}, but {width}x{height} is {width * height} pixels"
        )
    return runs.astype(np.int64)


def _decompress_runs(text: bytes) -> np.ndarray:
    """Decode COCO's compressed counts, which its libraries do not expose.

    A number is a signed sequence of 5-bit groups, lowest first, each stored as a character with
    the offset 48 and bit 5 as its continuation flag. From the fourth on, it is the difference from
    the count two positions earlier.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    if codes.min() < 0 or codes.max() > 63 or codes[-1] > 31:
        raise ValueError("the RLE's counts are not a compressed COCO string")
    is_last = codes < 32
    starts = np.flatnonzero(np.concatenate([[True], is_last[:-1]]))
    positions = np.arange(len(codes)) - np.repeat(starts, np.diff(starts, append=len(codes)))
    groups = np.where(is_last, (codes ^ 16) - 16, codes & 31)
    runs = np.add.reduceat(groups << 5 * positions, starts)
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs


def _expand_runs(runs: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs)


def _draw_columns(canvas: Image.Image, runs: np.ndarray, value: int) -> None:
    """Fill column-major ``runs``, of which only the columns of the object are expanded."""
    runs = runs[: len(runs) // 2 * 2].copy()
    if runs[1::2].any():
        left, runs[0] = divmod(int(runs[0]), canvas.height)
        mask = _expand_runs(np.append(runs, -runs.sum() % canvas.height))
        image = Image.fromarray(mask.reshape(-1, canvas.height))
        canvas.paste(value, (left, 0), image.transpose(Image.Transpose.TRANSPOSE))


def _decode_png(content: bytes, size: Size) -> Image.Image:
    try:
        with Image.open(io.BytesIO(content), formats=["PNG"]) as image:
            if max(image.size) > 2 * max(size):
                raise ValueError(f"the mask is far larger than {size[0]}x{size[1]} pixels")
            return Image.fromarray(np.atleast_3d(np.asarray(image))[..., 0] > 0)
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError("the mask is not a valid PNG") from None


def _draw_outline(draw: ImageDraw.ImageDraw, kind: str, points: list[float], value: int) -> None:
    """Fill a shape of LabelMe, including the pixels of its outline."""
    xs, ys = points[::2], points[1::2]
    if kind == "rectangle":
        draw.rectangle((min(xs), min(ys), max(xs), max(ys)), value)
    elif kind == "circle":
        draw.circle(points[:2], math.dist(points[:2], points[2:]), value, value)
    elif kind in ("point", "points"):
        for center in zip(xs, ys):
            draw.circle(center, _POINT_RADIUS, value, value)
    elif kind in ("line", "linestrip"):
        draw.line(list(zip(xs, ys)), value, _LINE_WIDTH, "curve")
    else:
        draw.polygon(points, value, value)
