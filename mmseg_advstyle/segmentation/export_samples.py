"""The real images on which an export is calibrated and compared with PyTorch."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS
from torch import Tensor

from ..core.config import get_default_scope, use_default_scope
from ..core.subsampling import StridedSample
from ..data.domains import list_domain_datasets, select_evenly_spaced_indices
from ..data.frames import iter_frames, list_frame_files
from ..data.input_pipeline import InputPipeline
from ..engine.protocols import get_evaluation_pipeline, iter_domain_configs
from ..errors import InputError
from .onnx_model import resize_pipeline

_MAX_SIDE_LENGTH = 2048
"""Larger images are cropped to their center, unless the graph has a fixed size."""


def read_sample_images(
    cfg: Config, sources: Sequence[str | Path], size: tuple[int, int] | None, count: int
) -> list[Tensor]:
    """Read up to ``count`` evenly spaced images, (C, H, W), as the test pipeline packs them.

    Args:
        cfg: The config. Without ``sources``, those of its datasets that exist have equal shares.
        sources: Images, videos and directories.
        size: The fixed width and height, if the graph has them.
        count: The largest number of images.

    Raises:
        InputError: A selected file of ``sources`` is unreadable.
    """
    steps = get_evaluation_pipeline(cfg)
    pipeline = InputPipeline(
        resize_pipeline(steps, size) if size else steps, get_default_scope(cfg)
    )
    paths = (
        list(list_frame_files(sources).values()) if sources else _list_dataset_images(cfg, count)
    )
    files, failures = {str(path): path for path in _select_evenly(paths, count)}, list[str]()

    def pack_image(pixels: np.ndarray) -> Tensor:
        image = pipeline(pixels)["inputs"]
        top, left = (max(length - _MAX_SIDE_LENGTH, 0) // 2 for length in image.shape[1:])
        crop = image[:, top : top + _MAX_SIDE_LENGTH, left : left + _MAX_SIDE_LENGTH]
        return image if size else crop.clone()

    sample = StridedSample[Tensor](2 * count - 1)
    for _, pixels in iter_frames(files, pipeline.image_reader, failures):
        sample.add_item(partial(pack_image, pixels))
    if failures and sources:
        raise InputError(failures[0])
    return _select_evenly(sample.items, count)


def _select_evenly[T](items: Iterable[T], count: int) -> list[T]:
    items = list(items)
    return [items[index] for index in select_evenly_spaced_indices(items, count)] if items else []


def _list_dataset_images(cfg: Config, count: int) -> list[Path]:
    paths: list[Path] = []
    for _, config in iter_domain_configs(cfg):
        # A dataset need not exist, and stock ones then raise errors of many types.
        with suppress(Exception), use_default_scope(cfg):
            for dataset in list_domain_datasets(DATASETS.build(config)):
                infos = map(dataset.get_data_info, _select_evenly(range(len(dataset)), count))
                paths += (Path(info["img_path"]) for info in infos if info.get("img_path"))
    return list(dict.fromkeys(paths))
