"""The timing of a sign round's retraining, on random images."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..core.config_paths import get_config_directory
from ..core.device import select_device
from ..signs.config import load_sign_config
from ..signs.datasets import Prototypes, SignSamples
from ..signs.training import build_model, train_model
from .table import Measurement

_CLASS_COUNT = 43  # as in GTSRB
_IMAGE_COUNT = 8192
# Iterations between two synchronizations with the GPU. The first group is the warm-up.
_GROUP_SIZE = 10


def measure_sign_round(scratch_directory: Path, steps: int) -> Iterator[Measurement]:
    """Time at least ``steps`` iterations of GTSRB's retraining, without and with a CUDA graph."""
    config = load_sign_config(get_config_directory() / "signs" / "gtsrb.py")
    size, generator = config.letterbox.size, torch.Generator().manual_seed(0)
    shape = (_IMAGE_COUNT, 3, size, size)
    images = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
    names = tuple(map(str, range(_CLASS_COUNT)))
    outlines = torch.ones(_CLASS_COUNT, 1, size, size)
    prototypes = Prototypes(names, images[:_CLASS_COUNT].clone(), outlines)
    indices = torch.arange(_IMAGE_COUNT)
    samples = SignSamples(images, indices % _CLASS_COUNT, torch.zeros(_IMAGE_COUNT, 4), indices)
    model = build_model(config.model, prototypes).to(select_device())
    iterations = (math.ceil(steps / _GROUP_SIZE) + 1) * _GROUP_SIZE
    timestamps: list[float] = []
    update_counter = itertools.count(1)

    def record_timestamp(*_: object) -> None:
        if next(update_counter) % _GROUP_SIZE == 0:
            if model.device.type == "cuda":
                torch.cuda.synchronize()
            timestamps.append(time.perf_counter())

    for variant, cuda_graph in dict(eager=False, graphed=True).items():
        timestamps.clear()
        training_config = replace(config.retrain, iterations=iterations, cuda_graph=cuda_graph)
        with register_optimizer_step_post_hook(record_timestamp):
            train_model(
                model,
                [samples, samples],
                training_config,
                scratch_directory / f"sign-{variant}",
                seed=0,
            )
        yield Measurement("sign round", variant, (np.diff(timestamps) / _GROUP_SIZE).tolist())
