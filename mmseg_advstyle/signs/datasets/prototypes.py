"""Reading of prototype images: one file for each class, named after the class."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np
import torch

from ...data.class_names import fold_case, normalize_class_name
from ...data.discovery import describe_directory
from ...data.streams import list_image_files
from ...errors import InputError
from .images import DEFAULT_BOX, Letterbox, read_rgb, to_tensor
from .structures import Prototypes

UNKNOWN_LABEL = "unsure"
"""The label of a flagged image. No class may have this name."""


def get_class_name(path: str | Path) -> str:
    """Return the class that a prototype file is named after."""
    stem = Path(path).stem
    return normalize_class_name(stem) if stem.isdecimal() else stem


def read_prototypes(directory: str | Path, size: int) -> Prototypes:
    """Read the prototypes in ``directory``: numbered classes in order, then the rest by name."""
    paths: dict[str, str] = {}
    for path in list_image_files(directory):
        if (
            other_path := paths.setdefault(normalize_class_name(get_class_name(path)), path)
        ) != path:
            raise InputError(
                f"{other_path} and {path} are prototypes of one class. Remove one of them."
            )
    if len(paths) < 2:
        raise InputError(
            f"Each class needs a prototype named after it, such as stop.png, but "
            f"{describe_directory(directory)}."
        )
    sorted_keys = sorted(
        paths,
        key=lambda k: (0, int(k), "") if k.isdecimal() else (1, 0, fold_case(Path(paths[k]).stem)),
    )
    images = {
        get_class_name(paths[key]): read_rgb(paths[key], alpha="white") for key in sorted_keys
    }
    return build_prototypes(images, size)


def build_prototypes(pixels_by_name: Mapping[str, np.ndarray], size: int) -> Prototypes:
    """Crop each prototype to its sign, whose outline is the foreground's convex hull."""
    images, outlines = [], []
    for name, pixels in pixels_by_name.items():
        if fold_case(name) == UNKNOWN_LABEL:
            raise InputError(f"{name} is the monitor's label for a flagged sign. Rename the class.")
        corners = pixels[[0, 0, -1, -1], [0, -1, 0, -1]]
        has_plain_background = (
            np.ptp(corners, axis=0).max() < 40 and np.ptp(corners) < 40
        )  # white, gray or black
        foreground = np.abs(pixels - np.median(corners, 0).astype(np.int16)).max(2) > 40
        if not foreground.any():
            raise InputError(f"The prototype of class {name} is blank. Replace it.")
        outline = np.full(foreground.shape, 0 if has_plain_background else 255, np.uint8)
        cv2.fillConvexPoly(outline, cv2.convexHull(cv2.findNonZero(foreground.view(np.uint8))), 255)
        left, top, width, height = cv2.boundingRect(outline)
        crop = np.s_[top : top + height, left : left + width]
        composited = np.where(outline[..., None] > 0, pixels, 255).astype(np.uint8)
        images.append(Letterbox(size).resize_and_pad(composited[crop], DEFAULT_BOX, fill=255)[0])
        outlines.append(cv2.resize(outline[crop], (size, size), interpolation=cv2.INTER_AREA))
    masks = torch.from_numpy(np.stack(outlines))[:, None] / 255
    return Prototypes(tuple(pixels_by_name), to_tensor(images), masks)
