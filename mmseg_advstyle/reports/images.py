"""Visualization of images and labels. Color arrays are RGB, (H, W, 3)."""

import base64
import colorsys
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw


def encode_data_uri(content: bytes, file_format: str = "png") -> str:
    """Return the ``data:`` URI of an encoded image."""
    return f"data:image/{file_format};base64,{base64.b64encode(content).decode()}"


def generate_palette(color_count: int) -> list[list[int]]:
    """Return ``color_count`` RGB colors whose consecutive hues differ by the golden angle."""
    colors = [
        colorsys.hsv_to_rgb((0.6 + 0.382 * i) % 1, 0.75, 0.95 - 0.2 * (i % 3))
        for i in range(color_count)
    ]
    return [[round(255 * value) for value in color] for color in colors]


def colorize_mask(label: np.ndarray, palette: Sequence[Sequence[int]]) -> np.ndarray:
    """Map class indices to their colors in ``palette``. Ignored pixels are black."""
    lookup_table = np.zeros((max(len(palette), 256), 3), np.uint8)
    lookup_table[: len(palette)] = palette
    if label.dtype == np.uint8 and label.ndim == 2:  # several times faster than indexing
        return cv2.applyColorMap(label, lookup_table[:256, None])
    return lookup_table[label]


def to_display_rgb(image: np.ndarray) -> np.ndarray:
    """Convert an image of any dtype and band count, as a loader gives it, to 8-bit RGB.

    It shows the first three bands, or the first as gray. Images that are not 8-bit are stretched
    between their 0.5th and 99.5th percentiles.
    """
    image = np.atleast_3d(image)
    is_in_file_order = image.shape[2] > 3 and image.dtype == np.float32  # see `ImageReader`
    image = image[
        ..., [0, 1, 2] if is_in_file_order else [2, 1, 0] if image.shape[2] > 2 else [0] * 3
    ]
    if image.dtype != np.uint8:
        low, high = np.nanpercentile(image[:: len(image) // 64 + 1], (0.5, 99.5)).tolist()
        scaled = np.nan_to_num((image.astype(np.float32) - low) * (255 / (high - low or 1)))
        image = scaled.round().clip(0, 255).astype(np.uint8)
    return np.ascontiguousarray(image)


def overlay_mask(
    image: np.ndarray, label: np.ndarray, palette: Sequence[Sequence[int]]
) -> np.ndarray:
    """Blend ``image`` and the colors of ``label`` with equal weights."""
    colors = colorize_mask(label, palette)
    return cv2.addWeighted(image, 0.5, colors, 0.5, 0, dst=colors)


def resize_longer_side(pixels: np.ndarray, side_length: int, *, label: bool = False) -> np.ndarray:
    """Resize so that the longer side is ``side_length``, by nearest neighbor if ``label``."""
    scale = side_length / max(pixels.shape[:2])
    size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
    interpolation = cv2.INTER_NEAREST_EXACT if label else cv2.INTER_AREA
    return cv2.resize(pixels, size, interpolation=interpolation)


def make_image_grid(rows: Sequence[Sequence[tuple[str, np.ndarray]]]) -> Image.Image:
    """Arrange rows of ``(caption, image)`` on a white canvas."""
    padding, caption_height = 6, 16
    column_width = max(image.shape[1] for row in rows for _, image in row) + padding
    row_heights = [
        max(image.shape[0] for _, image in row) + caption_height + padding for row in rows
    ]
    canvas = Image.new(
        "RGB", (column_width * max(map(len, rows)) + padding, sum(row_heights) + padding), "white"
    )
    draw, top = ImageDraw.Draw(canvas), padding
    for row, height in zip(rows, row_heights):
        for column, (caption, image) in enumerate(row):
            left = padding + column * column_width
            draw.text(
                (left, top),
                caption[: column_width // 6].encode("ascii", "replace").decode(),
                "black",
            )
            canvas.paste(Image.fromarray(image), (left, top + caption_height))
        top += height
    return canvas
