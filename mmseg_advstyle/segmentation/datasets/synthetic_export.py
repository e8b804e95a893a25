"""Generated street scenes as a labeling tool and a camera would save them, for the tutorial."""

from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from ...core.filesystem import write_bytes, write_json
from ...data.video import Frame, open_video_writer
from .synthetic import CLASSES, LIGHTS, SKY, draw_scene

_SIZE = (96, 192)
_FRAME_DURATION = Fraction(1, 5)


def write_coco_scenes(directory: str | Path, count: int, *, light: str = "noon") -> None:
    """Write ``count`` scenes to ``images/``, and their masks to ``annotations.json`` as COCO RLE.

    The sky is not annotated, so it is the background. ``light`` is noon, sunset, fog or night.
    """
    rng = np.random.default_rng([0, list(LIGHTS).index(light)])
    categories = {index + 1: name for index, name in enumerate(CLASSES) if index != SKY}
    images, annotations = [], []
    for image_id in range(1, count + 1):
        pixels, label = draw_scene(rng, _SIZE, light)
        name = f"{image_id:05d}.png"
        write_bytes(Path(directory, "images", name), cv2.imencode(".png", pixels)[1].tobytes())
        images.append(dict(id=image_id, file_name=name, height=_SIZE[0], width=_SIZE[1]))
        annotations += [
            dict(image_id=image_id, category_id=category_id, **_describe_mask(mask))
            for category_id in categories
            if (mask := label == category_id - 1).any()
        ]
    content = dict(
        images=images,
        annotations=[dict(id=index, **entry) for index, entry in enumerate(annotations, 1)],
        categories=[dict(id=index, name=name) for index, name in categories.items()],
    )
    write_json(Path(directory, "annotations.json"), content)


def _describe_mask(mask: np.ndarray) -> dict[str, object]:
    # Runs alternate in column-major order, and the first one counts zeros.
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    counts = np.diff(changes, prepend=0, append=mask.size).tolist()
    return dict(
        segmentation=dict(size=mask.shape, counts=counts),
        area=int(mask.sum()),
        bbox=cv2.boundingRect(mask.astype(np.uint8)),
        iscrowd=0,
    )


def write_scene_video(path: str | Path, count: int, *, light: str = "noon") -> None:
    """Write an MP4 video of ``count`` frames, each a scene that no other writer draws."""
    rng = np.random.default_rng([1, list(LIGHTS).index(light)])
    with open_video_writer(path) as write_frame:
        for index in range(count):
            pixels, _ = draw_scene(rng, _SIZE, light)
            write_frame(Frame(pixels, index * _FRAME_DURATION, _FRAME_DURATION))
