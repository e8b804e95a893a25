"""Segmentation batches of plain tensors, whose color jitter and blur run on the device."""

import copy
from typing import Any

import numpy as np
import torch
from mmcv.transforms import RandomFlip
from mmengine.dataset import Compose
from mmseg.datasets import PackSegInputs
from torch import Tensor
from torch.utils.data import DataLoader

from ...data.multi_domain import MultiDomainDataset
from ...ops.color import pack_jitter_parameters
from ...transforms.geometric import RandomScaleCrop
from ...transforms.photometric import RandomColorJitter, RandomGaussianBlur, build_blur_kernel
from .base import DomainDataset


class _PackTensors:
    """Packs tensors, and samples the ``jitter`` and ``blur`` parameters without applying them."""

    def __init__(self, jitter: RandomColorJitter | None, blur: RandomGaussianBlur | None) -> None:
        self.jitter, self.blur = jitter, blur
        self.kernel_size = len(build_blur_kernel(max(blur.sigma_range))) if blur else 0

    def __call__(self, results: dict[str, Any]) -> dict[str, Tensor]:
        image = results["img"]
        arrays = dict(pixels=np.atleast_3d(image), labels=results["gt_seg_map"])
        if self.jitter:
            parameters = pack_jitter_parameters(self.jitter.sample_adjustments(image))
            arrays["jitter"] = np.array(parameters, np.float32)
        if self.blur:
            kernel = build_blur_kernel(self.blur.sample_sigma())
            arrays["blur"] = np.pad(kernel, (self.kernel_size - len(kernel)) // 2)
        return {key: torch.from_numpy(np.ascontiguousarray(array)) for key, array in arrays.items()}


def _collate_samples(samples: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    batch = torch.utils.data.default_collate(samples)
    batch["inputs"] = batch.pop("pixels").permute(0, 3, 1, 2)  # a channels-last view
    batch["data_samples"] = batch.pop("labels")
    return batch


def _convert_domain(domain: Any) -> tuple[DomainDataset, tuple[Any, ...]] | None:
    """Return a copy of ``domain`` that yields tensors, and the signature of their shapes."""
    if not isinstance(domain, DomainDataset):
        return None
    steps = list(domain.pipeline.transforms)
    if len(steps) < 4 or type(steps[-2]) is not PackSegInputs:
        return None
    del steps[-3:]  # the packing step between its two adapters
    blur = steps.pop() if type(steps[-1]) is RandomGaussianBlur else None
    jitter = steps.pop() if steps and type(steps[-1]) is RandomColorJitter else None
    resizing_steps = [step for step in steps if not isinstance(step, RandomFlip)]
    if not resizing_steps or type(resizing_steps[-1]) is not RandomScaleCrop:
        return None  # samples may differ in size
    converted, packing_step = copy.copy(domain), _PackTensors(jitter, blur)
    converted.pipeline = Compose([*steps, packing_step])
    return converted, (resizing_steps[-1].crop_size, jitter is None, packing_step.kernel_size)


def build_tensor_loader(loader: DataLoader[Any]) -> DataLoader[Any] | None:
    """Return a loader of the same samples as stacked tensors, if the pipelines allow it.

    They must end in ``RandomScaleCrop``, then any of ``RandomFlip``, ``RandomColorJitter`` and
    ``RandomGaussianBlur`` in this order, then ``PackSegInputs``. A batch contains ``inputs``
    (B, C, H, W), the labels as ``data_samples`` (B, H, W), both in the files' own types, and the
    parameters ``jitter`` and ``blur``. A seed gives the same parameters as in ``loader``.
    """
    dataset: Any = loader.dataset
    is_multi_domain = type(dataset) is MultiDomainDataset
    domains = dataset.datasets if is_multi_domain else {"": dataset}
    converted = {
        name: pair for name, domain in domains.items() if (pair := _convert_domain(domain))
    }
    if len(converted) < len(domains) or len({pair[1] for pair in converted.values()}) > 1:
        return None
    if is_multi_domain:
        dataset = copy.copy(dataset)
        dataset.datasets = {name: pair[0] for name, pair in converted.items()}
    return DataLoader(
        dataset if is_multi_domain else converted[""][0],
        batch_sampler=loader.batch_sampler,
        collate_fn=_collate_samples,
        num_workers=loader.num_workers,
        prefetch_factor=loader.prefetch_factor,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
        timeout=loader.timeout,
        pin_memory=torch.cuda.is_available(),
    )
