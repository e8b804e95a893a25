"""Synthetic signs and images of them, for the demo and the tests."""

import itertools
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...core.filesystem import atomic_write

_SIZE = 96
_RED, _BLUE = (205, 20, 30), (15, 70, 175)
_SYMBOLS = {
    "limit": ("30", "50", "60", "80", "90"),
    "warning": ("!", "T", "X", "S"),
    "route": ("A", "H", "P"),
}
CLASSES = tuple(
    itertools.chain(*([(kind, symbol) for symbol in row] for kind, row in _SYMBOLS.items()))
)


def draw_sign(kind: str, symbol: str) -> Image.Image:
    """Draw one prototype on a transparent background."""
    image = Image.new("RGBA", (_SIZE, _SIZE))
    draw = ImageDraw.Draw(image)
    if kind == "warning":
        draw.polygon([(48, 0), (95, 95), (0, 95)], "white", _RED, 9)
    else:
        fill_color, border_color = ("white", _RED) if kind == "limit" else (_BLUE, _BLUE)
        draw.ellipse((0, 0, 95, 95), fill_color, border_color, 11)
    size, center_y = (42, 62) if kind == "warning" else (46, 48)
    text_color = "white" if kind == "route" else "black"
    draw.text(
        (48, center_y), symbol, text_color, ImageFont.load_default(size), "mm", stroke_width=1
    )
    return image


def render_sign(sign: Image.Image, generator: np.random.Generator, size: int = 48) -> np.ndarray:
    """Render ``sign`` on a blurred background: rotated, blurred, tinted and noisy."""
    rotation = cv2.getRotationMatrix2D(
        (48, 48), generator.uniform(-7, 7), generator.uniform(0.78, 0.86)
    )
    rotation[:, 2] += generator.uniform(-2, 2, 2)
    layer = cv2.warpAffine(np.asarray(sign), rotation, (_SIZE, _SIZE)) / 255
    background_noise = generator.uniform(0, 0.7, (5, 5, 1)) + generator.uniform(0, 0.2, (5, 5, 3))
    background = cv2.resize(background_noise, (_SIZE, _SIZE), interpolation=cv2.INTER_CUBIC)
    scene = layer[..., :3] * layer[..., 3:] + background * (1 - layer[..., 3:])
    scene = cv2.GaussianBlur(scene, (0, 0), generator.uniform(0.3, 1.6))
    scene = cv2.resize(scene, (size, size), interpolation=cv2.INTER_AREA)
    illumination = generator.uniform(0.35, 1) * generator.uniform(0.85, 1, 3)
    return (
        255 * (scene * illumination + generator.normal(0, 0.012, scene.shape)).clip(0, 1)
    ).astype("u1")


def write_signs(root: Path, train: int, test: int, classes: int = len(CLASSES)) -> None:
    """Write a ``SignFolder`` with ``train`` and ``test`` images per class. Keep existing files."""
    generator = np.random.default_rng(0)
    for kind, symbol in CLASSES[:: len(CLASSES) // classes][:classes]:
        sign, name = draw_sign(kind, symbol), f"{kind}-{symbol.replace('!', 'danger')}"
        images = {f"prototypes/{name}.png": sign}
        for split, count in (("train", train), ("test", test)):
            for index in range(count):
                rendered = Image.fromarray(render_sign(sign, generator))
                images[f"{split}/{name}/{index:04d}.png"] = rendered
        for path, image in images.items():
            if not (root / path).exists():
                with atomic_write(root / path) as file:
                    image.save(file, "png")
