"""The classification configs that are timed, on generated images."""

import gzip
from pathlib import Path
from typing import Any, override

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmpretrain.models import ImageClassifier
from mmpretrain.registry import MODELS
from torch import Tensor

from ..classification.labels import get_labels
from ..segmentation.datasets.synthetic import write_scenes
from .variants import load_timed_config

_REFERENCE_OPTIONS = {
    "model.type": "ReferenceAdvStyleClassifier",
    "model.backbone.tuned": False,
    "optim_wrapper.constructor": "DefaultOptimWrapperConstructor",
}


@MODELS.register_module()
class ReferenceAdvStyleClassifier(ImageClassifier):
    """The pseudo-code: fp32, weight gradients in the style pass, and no clamp.

    It has no extra overhead: it uses this package's loader and network, with a label tensor and
    PyTorch's default convolutions.
    """

    @override
    def loss(self, inputs: Tensor, data_samples: Any) -> dict[str, Tensor]:
        labels = get_labels(data_samples)
        mu = inputs.mean((2, 3), keepdim=True)
        sigma = (inputs.var((2, 3), keepdim=True) + 1e-5).sqrt()
        content = (inputs - mu) / sigma
        style = torch.stack([mu, sigma]).requires_grad_()
        F.cross_entropy(self(content * style[1] + style[0]), labels).backward()
        self.zero_grad()
        assert style.grad is not None
        mu, sigma = style.detach() + 20000 * style.grad
        logits = self(torch.cat([inputs, content * sigma + mu]))
        return dict(loss=F.cross_entropy(logits, labels.repeat(2)))


def write_digits(directory: Path, count: int, stem: str = "train") -> None:
    """Write printed digits at random positions, in MNIST's format."""
    generator = np.random.default_rng(0)
    labels = generator.integers(10, size=count, dtype=np.uint8)
    images = np.zeros((count, 28, 28), np.uint8)
    for image, label in zip(images, labels):
        text_origin = generator.integers((3, 20), (9, 26)).tolist()
        cv2.putText(image, str(label), text_origin, cv2.FONT_HERSHEY_SIMPLEX, 0.8, 255, 2)
    directory.mkdir(parents=True, exist_ok=True)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        header = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
        content = gzip.compress(header + array.tobytes(), 1)
        (directory / f"{stem}-{name}-ubyte.gz").write_bytes(content)


def build_digits_config(variant: str, scratch_directory: Path) -> Config:
    """Return the Digits config of the ``reference`` or of ``advstyle``."""
    write_digits(scratch_directory / "digits", 2000)
    name, options = ("erm", _REFERENCE_OPTIONS) if variant == "reference" else ("advstyle", {})
    cfg = load_timed_config(f"classification/digits_{name}.py", options)
    cfg.train_dataloader.dataset.data_root = str(scratch_directory / "digits")
    cfg.custom_imports.imports.append(__name__)
    return cfg


def build_pacs_config(scratch_directory: Path) -> Config:
    """Return the PACS config of AdvStyle, on seven classes of generated images."""
    for index in range(7):
        write_scenes(scratch_directory / "scenes", 4, size=(227, 227), seed=index)
        (scratch_directory / "classes").mkdir(exist_ok=True)
        (scratch_directory / "scenes" / "images").rename(scratch_directory / "classes" / str(index))
    cfg = load_timed_config("classification/pacs_advstyle.py", {"train_cfg.max_iters": 800})
    pipeline, root = cfg.train_dataloader.dataset.pipeline, str(scratch_directory / "classes")
    cfg.train_dataloader.dataset = dict(type="ClassFolder", data_root=root, pipeline=pipeline)
    return cfg
