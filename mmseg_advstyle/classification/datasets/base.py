"""The base class of the classification data sets, which caches small ones in memory."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from mmengine.dataset import Compose, default_collate
from mmengine.registry import FUNCTIONS
from mmpretrain.datasets import PackInputs

from ...core.seeding import seed_host
from ...data.base import NamedDataset
from ...data.domains import map_with_progress
from ...data.pipeline import PipelineStep, Results, adapt_pipeline, set_sample_metainfo
from ...data.sampler import SeededIndex
from ...errors import InputError


@dataclass
class SampleIndex:
    """The samples of a split.

    Attributes:
        classes: The class names.
        images: File paths, or an array of gray or BGR images.
        labels: The class index of each image.
        names: The name of each image in reports. By default its index.
        expected_count: The number of images in a complete download or list.
        notes: Warnings that reports show beside the scores.
    """

    classes: Sequence[str]
    images: Sequence[str] | np.ndarray = ()
    labels: Sequence[int] | np.ndarray = ()
    names: Sequence[str] | None = None
    expected_count: int | None = None
    notes: list[str] = field(default_factory=list)


class ClassDataset(NamedDataset):
    """The labeled images of one domain. A subclass implements ``build_index``.

    If the pipeline starts with a ``Resize`` to a fixed size, that step runs once, and its results
    are cached in memory.

    Args:
        data_root: The data directory.
        split: One of ``SPLITS``.
        name: The domain name. By default ``NAME``.
        max_samples: Use only this many images, from the first.
        memory_gib: The limit of the cache. A larger data set is read from its files at each use.
        pipeline: MMPretrain's transforms. The data set reads the files itself.

    Attributes:
        SOURCE_SPLITS: The settings for training on one split, and for validating on another.
    """

    NAME: str
    SPLITS: Sequence[str]
    SOURCE_SPLITS: tuple[Mapping[str, Any], Mapping[str, Any]]

    def __init__(
        self,
        data_root: str | Path,
        *,
        split: str,
        name: str | None = None,
        max_samples: int | None = None,
        memory_gib: float = 1.0,
        pipeline: Sequence[PipelineStep] = (),
    ) -> None:
        self.name, self.root, self.split = name or self.NAME, Path(data_root).expanduser(), split
        if split not in self.SPLITS:
            raise InputError(f"{self.NAME} has no split {split!r}. Use {', '.join(self.SPLITS)}.")
        if max_samples is not None and max_samples < 1:
            raise InputError(f"max_samples must be at least 1, or None, got {max_samples}.")
        self.sample_index = samples = self.build_index()
        self.labels = np.asarray(samples.labels[:max_samples], np.int64)
        if not len(self):
            raise InputError(f"The split {split!r} of {self.root} has no image. Add some.")
        expected_count = samples.expected_count
        summary = dict(
            root=str(self.root),
            split=split,
            found=len(self),
            expected=expected_count and min(expected_count, max_samples or expected_count),
            unit="images",
            notes=samples.notes,
        )
        self._metainfo = dict(classes=tuple(samples.classes), domains={self.name: summary})
        self._log_summary(summary, "images", samples.notes)

        steps, self.image_reader = adapt_pipeline(pipeline or [PackInputs()])
        resize_count = sum(map(_is_fixed_resize, steps[:1]))
        self._resize, self.pipeline = Compose(steps[:resize_count]), Compose(steps[resize_count:])
        packing_steps, _ = adapt_pipeline([dict(type="PackInputs")])
        self.is_deterministic = bool(resize_count) and steps[resize_count:] == packing_steps
        is_cacheable = resize_count and self.image_reader.color_type != "unchanged"
        self._max_cache_bytes = memory_gib * 2**30 if is_cacheable else 0

    def build_index(self) -> SampleIndex:
        """List the samples of ``split`` below ``root``."""
        raise NotImplementedError

    @property
    @override
    def metainfo(self) -> dict[str, Any]:
        return copy.deepcopy(self._metainfo)

    @override
    def __len__(self) -> int:
        return len(self.labels)

    @override
    def get_data_info(self, index: int) -> dict[str, Any]:
        image = self.sample_index.images[index]
        key = "img_path" if isinstance(image, str) else "img"
        return {key: image, "gt_label": int(self.labels[index])}

    def full_init(self) -> None:
        """Fill the cache. MMEngine calls this before it starts loader workers."""
        _ = self.cached_images

    def get_cat_ids(self, index: int) -> list[int]:
        """Return the class of a sample, for MMEngine's ``ClassBalancedDataset``."""
        return [int(self.labels[index])]

    def get_sample_name(self, index: int) -> str:
        """Return the name of a sample in reports."""
        names = self.sample_index.names
        return names[index] if names else f"{index:05d}"

    def read_image(self, index: int) -> np.ndarray:
        """Return an image after the pipeline's leading ``Resize``, (H, W, C)."""
        image = self.sample_index.images[index]
        if isinstance(image, str):
            image = self.image_reader.read_image(image)
        elif image.ndim == 2:
            image = image[..., None].repeat(3, 2)
        return np.atleast_3d(self._resize(dict(img=image.copy()))["img"])

    @cached_property
    def cached_images(self) -> np.ndarray | None:
        """All resized images, (N, C, H, W), or ``None`` if they are not cached."""
        if not self._max_cache_bytes:
            return None
        first_image, indices = self.read_image(0).transpose(2, 0, 1), range(len(self))
        if first_image.nbytes * len(self) > self._max_cache_bytes:
            return None
        cache = np.empty((len(self), *first_image.shape), first_image.dtype)
        if isinstance(self.sample_index.images[0], str):
            images = map_with_progress(self.read_image, indices, self.name)
        else:
            images = map(self.read_image, indices)
        for index, image in enumerate(images):
            cache[index] = image.transpose(2, 0, 1)
        return cache

    @override
    def __getitem__(self, index: int) -> Results | None:
        if self.cached_images is None:
            image = self.read_image(index)
        else:
            image = self.cached_images[index].transpose(1, 2, 0).copy()
        if isinstance(index, SeededIndex):
            seed_host(index.seed)
        size, name = image.shape[:2], self.get_sample_name(index)
        data_info = self.get_data_info(index)
        data_info.update(img=image, img_shape=size, ori_shape=size, sample_idx=int(index))
        return set_sample_metainfo(self.pipeline(data_info), domain=self.name, sample_name=name)

    def __getitems__(self, indices: Sequence[int]) -> Sequence[Results | None]:
        """Return a batch of samples, which are built on first access."""
        return _LazyBatch(self, indices)


def _is_fixed_resize(step: PipelineStep) -> bool:
    match step:
        case {"type": "Resize", **settings}:
            return bool(settings.get("scale")) and not settings.get("keep_ratio")
    return False


@dataclass
class _LazyBatch(Sequence[Any]):
    """The samples of a batch. ``label_collate`` reads the cache instead of building them."""

    dataset: ClassDataset
    indices: Sequence[int]

    @cached_property
    def _samples(self) -> list[Results | None]:
        return [self.dataset[index] for index in self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self._samples[index]


@FUNCTIONS.register_module()
def label_collate(batch: Sequence[Any]) -> dict[str, Any]:
    """Collate a training batch with one label tensor, (B,), instead of a data sample per image.

    This applies to cached images without random transforms. Others get ``default_collate``.
    """
    if isinstance(batch, _LazyBatch) and batch.dataset.is_deterministic:
        images, indices = batch.dataset.cached_images, np.array(batch.indices)
        if images is not None:
            labels = torch.from_numpy(batch.dataset.labels[indices])
            return dict(inputs=torch.from_numpy(images[indices]), data_samples=labels)
    return default_collate(batch)
