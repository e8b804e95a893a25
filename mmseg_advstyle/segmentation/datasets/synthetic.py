"""Generated street scenes, for the demo, the benchmark and the tests."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ...core.filesystem import write_bytes

CLASSES = ("road", "sidewalk", "building", "vegetation", "sky", "car")
ROAD, SIDEWALK, BUILDING, VEGETATION, SKY, CAR = range(6)

# The gain and the offset of the B, G and R channel under each lighting condition.
LIGHTS = {
    "noon": ((1.0, 1.0, 1.0), (0, 0, 0)),
    "sunset": ((0.5, 0.68, 0.95), (0, 5, 35)),
    "fog": ((0.42, 0.42, 0.42), (125, 122, 118)),
    "night": ((0.5, 0.36, 0.3), (18, 6, 2)),
}


class _Canvas:
    """An image and its label, drawn together. Coordinates are in [0, 1]."""

    def __init__(self, size: tuple[int, int], rng: np.random.Generator) -> None:
        self.image = np.zeros((*size, 3), np.float32)
        self.label = np.zeros(size, np.uint8)
        self.rng = rng

    def draw_polygon(
        self, corners: ArrayLike, label: int, color: ArrayLike, noise_std: float = 0.0
    ) -> None:
        mask = np.zeros_like(self.label)
        points = np.asarray(corners) * self.label.shape[::-1]
        cv2.fillPoly(mask, [points.round().astype(np.int32)], 1)
        is_inside = mask.view(bool)
        self.image[is_inside] = np.asarray(color) + self.rng.normal(
            0, noise_std, (is_inside.sum(), 1)
        )
        self.label[is_inside] = label

    def draw_box(
        self, x: float, y: float, width: float, height: float, label: int, color: ArrayLike
    ) -> None:
        self.draw_polygon(
            [(x, y), (x + width, y), (x + width, y - height), (x, y - height)], label, color
        )

    def draw_disk(
        self, x: float, y: float, radius: float, label: int, color: ArrayLike, noise_std: float
    ) -> None:
        angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
        self.draw_polygon(
            np.stack([x + radius / 2 * np.cos(angles), y + radius * np.sin(angles)], 1),
            label,
            color,
            noise_std,
        )


def draw_scene(
    rng: np.random.Generator, size: tuple[int, int], light: str = "noon"
) -> tuple[np.ndarray, np.ndarray]:
    """Return a random BGR image of ``size`` (height, width), and its indices into ``CLASSES``."""
    canvas, uniform = _Canvas(size, rng), rng.uniform

    def perturb_color(*color: int) -> np.ndarray:
        return np.array(color) + rng.normal(0, 6, 3)

    horizon, center_x = uniform(0.45, 0.6), uniform(0.35, 0.65)
    canvas.draw_box(0, 1, 1, 1, SKY, perturb_color(235, 190, 140))
    left = uniform(-0.1, 0.05)
    while left < 1:
        width, height = uniform(0.12, 0.24), uniform(0.2, 0.45)
        wall_color = perturb_color(120, 140, 170) * uniform(0.8, 1.15)
        canvas.draw_box(left, horizon, width, height, BUILDING, wall_color)
        for x in np.arange(left + 0.02, left + width - 0.03, 0.04):
            for y in np.arange(horizon - 0.03, horizon - height + 0.06, -0.08):
                canvas.draw_box(x, y, 0.015, 0.035, BUILDING, wall_color * 0.5)
        left += width + uniform(0, 0.12)
    canvas.draw_polygon(
        [(0, 1), (1, 1), (1, horizon), (0, horizon)], SIDEWALK, perturb_color(165, 165, 175), 3
    )
    for y in np.arange(horizon + 0.03, 1, 0.06):
        canvas.draw_box(0, y, 1, 0.003, SIDEWALK, perturb_color(125, 125, 135))
    road = [
        (uniform(-0.2, 0.15), 1),
        (uniform(0.85, 1.2), 1),
        (center_x + 0.1, horizon),
        (center_x - 0.1, horizon),
    ]
    canvas.draw_polygon(road, ROAD, perturb_color(85, 85, 85), 7)
    for _ in range(rng.integers(2, 5)):
        canvas.draw_disk(
            uniform(0, 1),
            horizon - uniform(0.04, 0.12),
            uniform(0.09, 0.17),
            VEGETATION,
            perturb_color(55, 135, 70),
            24,
        )
    for depth in np.sort(uniform(0.2, 0.9, rng.integers(1, 4))):
        car_width, y = 0.08 + 0.16 * depth, horizon + depth * (1 - horizon)
        x, car_color = center_x - car_width / 2 + uniform(-0.35, 0.35) * depth, uniform(30, 220, 3)
        canvas.draw_box(x, y, car_width, 0.55 * car_width, CAR, car_color)
        canvas.draw_box(
            x + 0.2 * car_width,
            y - 0.55 * car_width,
            0.6 * car_width,
            0.4 * car_width,
            CAR,
            0.5 * car_color + 90,
        )
        for wheel_offset in (0.22, 0.78):
            canvas.draw_disk(
                x + wheel_offset * car_width, y, 0.22 * car_width, CAR, (20, 20, 20), 0
            )
    gain, offset = LIGHTS[light]
    image = canvas.image * (np.array(gain) * uniform(0.95, 1.05)) + offset
    return image.clip(0, 255).astype(np.uint8), canvas.label


def write_scenes(
    directory: Path,
    count: int,
    *,
    size: tuple[int, int] = (96, 192),
    light: str = "noon",
    seed: int = 0,
) -> None:
    """Write ``images/00001.png``, ``labels/00001.png`` and so on. Scenes vary with ``light``."""
    rng = np.random.default_rng([seed, list(LIGHTS).index(light)])
    for image_id in range(1, count + 1):
        for kind, pixels in zip(("images", "labels"), draw_scene(rng, size, light)):
            content = cv2.imencode(".png", pixels)[1].tobytes()
            write_bytes(directory / kind / f"{image_id:05d}.png", content)
