"""The adapter of stock pipelines to data sets that read their files themselves.

Configs keep the stock name ``LoadImageFromFile``, because OpenMMLab's inference tools look for it.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmengine.structures import BaseDataElement

from .images import ImageReader

Results = dict[str, Any]
"""The state of one sample, which each transform of a pipeline reads and updates."""

PipelineStep = Mapping[str, Any] | Callable[[Results], Any]
"""A transform, or its config."""


def get_step_type(step: object) -> str:
    """Return the type name in the config of a transform, or ``""`` for any other object."""
    return str(step.get("type")) if isinstance(step, Mapping) else ""


def _convert_to_float(results: Results) -> Results:
    results["img"] = results["img"].astype(np.float32)
    return results


def _convert_to_planar(results: Results) -> Results:
    """Store the image channels first, which OpenCV does faster than the packing step."""
    image = results["img"]
    is_interleaved = isinstance(image, np.ndarray) and image.ndim == 3 and image.flags.c_contiguous
    if is_interleaved and image.dtype == np.uint8:
        planes = np.empty((image.shape[2], *image.shape[:2]), np.uint8)
        cv2.split(image, list(planes))
        results["img"] = planes.transpose(1, 2, 0)
    return results


def adapt_pipeline(pipeline: Sequence[PipelineStep]) -> tuple[list[PipelineStep], ImageReader]:
    """Split a pipeline into the steps that run on a decoded image, and the reader of the image."""
    steps: list[PipelineStep] = []
    for step in pipeline:
        match step:
            case {"type": "LoadImageFromFile", **settings}:
                steps += [_convert_to_float] if settings.get("to_float32") else []
            case {"type": "PackSegInputs" | "PackInputs"}:
                steps += [_convert_to_planar, step]
            case _:
                steps.append(step)
    return steps, ImageReader.from_pipeline(pipeline)


def list_data_samples(item: Results | None) -> list[BaseDataElement]:
    """List the data sample of a packed item, or that of each test-time augmentation view."""
    samples = (item or {}).get("data_samples", [])
    return samples if isinstance(samples, list) else [samples]


def set_sample_metainfo[T: Results | None](item: T, **metainfo: str) -> T:
    """Add ``metainfo`` to each data sample of a packed item, and return the item."""
    for sample in list_data_samples(item):
        sample.set_metainfo(metainfo)
    return item
