"""The time to load one training sample."""

import time
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmseg.registry import DATASETS
from PIL import Image
from torch.utils.data import DataLoader

from ..apis.config import load_config
from ..core.config_paths import get_config_directory
from ..core.device import limit_threads
from ..data.sampler import SeededIndex
from ..segmentation.datasets.tensor_samples import build_tensor_loader
from .variants import build_stock_dataset

_STOCK_PIPELINE = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="RandomResize", scale=(1914, 1052), ratio_range=(0.5, 2.0), keep_ratio=True),
    dict(type="RandomCrop", crop_size=(768, 768)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PhotoMetricDistortion"),
    dict(type="PackSegInputs"),
]


def time_loading(
    source: dict[str, Any], scratch_directory: Path, sample_count: int
) -> dict[str, list[float]]:
    """Return the seconds per sample of each loading method, interleaved and on one thread.

    Args:
        source: The type and root of a data set. Its first few pairs are read repeatedly.
        scratch_directory: A new directory for converted files and the cache.
        sample_count: The number of timed samples.
    """
    config = load_config(get_config_directory() / "baseline/deeplabv3plus_r50_gtav.py")
    source = dict(source, pipeline=config.train_pipeline)
    dataset = DATASETS.build(source)
    cached_dataset = DATASETS.build(dict(source, cache_dir=str(scratch_directory / "cache")))
    data_infos = [dataset.get_data_info(index) for index in range(min(len(dataset), 8))]
    for subdirectory in ("images", "labels"):
        (scratch_directory / subdirectory).mkdir(parents=True)
    for index, data_info in enumerate(data_infos):  # stock MMSegmentation needs converted labels
        (scratch_directory / "images" / f"{index}.png").write_bytes(
            Path(data_info["img_path"]).read_bytes()
        )
        Image.fromarray(dataset.read_label(data_info)).save(
            scratch_directory / "labels" / f"{index}.png"
        )
        cached_dataset[index]
    stock_dataset = DATASETS.build(build_stock_dataset(scratch_directory, _STOCK_PIPELINE))

    tensor_loader = build_tensor_loader(DataLoader(cached_dataset))
    assert tensor_loader is not None

    def decode_sample(index: int) -> Any:
        image = cv2.imread(data_infos[index]["img_path"])
        return image, np.asarray(Image.open(data_infos[index]["seg_map_path"]))

    loaders: dict[str, Callable[[int], Any]] = {
        "decoding alone": decode_sample,
        "stock": stock_dataset.__getitem__,
        "advstyle loader": dataset.__getitem__,
        "advstyle loader, cached": cached_dataset.__getitem__,
        "advstyle loader, cached, device transforms": tensor_loader.dataset.__getitem__,
    }
    seconds: dict[str, list[float]] = {name: [] for name in loaders}
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)  # as in a loader worker
    try:
        with limit_threads():
            for seed, (name, load) in product(range(sample_count), loaders.items()):
                start = time.perf_counter()
                load(SeededIndex(seed % len(data_infos), seed=seed))
                seconds[name].append(time.perf_counter() - start)
    finally:
        cv2.setNumThreads(opencv_thread_count)
    return seconds
