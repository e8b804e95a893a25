"""Instance selective whitening (Choi et al., RobustNet, CVPR 2021)."""

import math
from collections.abc import Sequence
from typing import Any, Protocol, override, runtime_checkable

import ckmeans
import mmcv
import numpy as np
import torch
from mmengine.dataset import BaseDataset
from mmengine.dist import all_reduce, broadcast
from mmengine.registry import HOOKS, MODELS
from torch import Tensor, nn
from torch.utils.data import Dataset

from ..augment import probing
from ..core.seeding import seed_host
from ..core.validation import check_range
from ..data.domains import list_domain_datasets
from ..data.sampler import SeededIndex
from ..errors import InputError
from ..models.norms.instance_norm import InstanceNorm
from ..transforms.photometric import RandomColorJitter, RandomGaussianBlur
from .base import Regularizer
from .schedule import ScheduleArgumentsHook, ScheduleContext, ScheduledMethod


class _Gram(torch.autograd.Function):
    """``F F^T`` for F of shape (B, C, N). Its symmetry saves one of the two backward products."""

    @staticmethod
    @override
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.save_for_backward(rows)  # in its input type: a float32 copy would double the memory
        if rows.is_cuda and rows.element_size() == 2:
            # Tensor cores with float32 accumulation. A few long products would leave most idle.
            batch_size, channels, pixel_count = rows.shape
            chunk_count = math.gcd(pixel_count, max(1024 // channels, 1))
            chunks = rows.mT.reshape(batch_size * chunk_count, -1, channels)
            products = torch.bmm(chunks.mT, chunks, torch.float32)
            return products.unflatten(0, (batch_size, chunk_count)).sum(1)
        rows = rows.to(torch.promote_types(rows.dtype, torch.float32))
        return rows @ rows.mT

    @staticmethod
    @override
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (rows,) = ctx.saved_tensors
        # The result is rounded to bfloat16 in any case. In float16 the factor would underflow.
        dtype = rows.dtype if rows.dtype == torch.bfloat16 else gradient.dtype
        with torch.autocast(rows.device.type, enabled=False):
            # Transposed twice, so that the result is channels-last like the features.
            return (rows.mT.to(dtype) @ (gradient + gradient.mT).to(dtype)).mT.to(rows.dtype)


def compute_covariance(features: Tensor) -> Tensor:
    """Return ``F F^T / (HW - 1)`` of instance-normalized ``features``, (B, C, C), in float32.

    RobustNet adds 1e-5 to the diagonal, which no mask ever selects.
    """
    with torch.autocast(features.device.type, enabled=False):
        return _Gram.apply(features.flatten(2)) / (features.shape[2] * features.shape[3] - 1)


def select_sensitive_entries(variance: Tensor, cluster_count: int) -> Tensor:
    """Mark the entries of ``variance``, (C, C), outside the lowest cluster of exact k-means.

    As in RobustNet, the zeros of the diagonal and the lower triangle are clustered too.
    """
    variance = variance.detach().triu(1)
    values = variance.double().cpu().numpy().ravel()
    lowest_cluster = ckmeans.ckmeans(values, min(cluster_count, len(values)))[0]
    return torch.from_numpy(values > lowest_cluster.max()).view_as(variance).to(variance.device)


@runtime_checkable
class _PairReader(Protocol):
    """A data set that decodes its files itself, outside its pipeline."""

    def read_pair(self, info: dict[str, Any]) -> tuple[np.ndarray, Any]: ...


class _PhotometricPairs(Dataset[list[Tensor]]):
    """Random uncropped training images, each with a strongly jittered and blurred copy."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.domains = list_domain_datasets(dataset)
        for domain in self.domains:
            if not isinstance(domain, BaseDataset):
                raise InputError(
                    "ISW reads uncropped source images, so train_dataloader.dataset must be a "
                    f"BaseDataset such as SegFolder, got {type(domain).__name__}."
                )
        self.jitter = RandomColorJitter(0.8, 0.8, 0.8, 0.3, prob=1.0)
        self.blur = RandomGaussianBlur()

    def __getitem__(self, index: SeededIndex) -> list[Tensor]:
        seed_host(index.seed)
        sizes = np.array([len(domain) for domain in self.domains])
        domain = self.domains[np.random.choice(len(sizes), p=sizes / sizes.sum())]
        data_info = domain.get_data_info(np.random.randint(len(domain)))
        is_reader = isinstance(domain, _PairReader)
        image = domain.read_pair(data_info)[0] if is_reader else mmcv.imread(data_info["img_path"])
        augmented = self.blur(self.jitter({"img": image}))["img"]
        return [torch.from_numpy(view).permute(2, 0, 1) for view in (image, augmented)]


def _restore_active_flag(isw: "ISW", state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:
    isw.active = bool(state_dict.get(f"{prefix}fitted", isw.fitted))


@MODELS.register_module()
class ISW(Regularizer, ScheduledMethod):
    """Suppresses the feature covariances that vary under photometric changes of the image.

    It reads every non-affine :class:`InstanceNorm` in the model. The loss is zero during a warm-up.
    The masks are then measured once, and are the same on all ranks. The defaults are RobustNet's.

    Args:
        weight: The weight of the loss. RobustNet uses 0.6 for ResNets and 1.0 for MobileNetV2.
        clusters: The k of k-means. RobustNet uses 3 for ResNets and 20 for MobileNetV2.
        warmup_epochs: The length of the warm-up.
        warmup_iters: The same in iterations. It overrides ``warmup_epochs``.
        rounds: The number of measurements, whose masks are intersected.
        image_count: The number of images in each measurement.
    """

    fitted: Tensor

    def __init__(
        self,
        weight: float = 0.6,
        *,
        clusters: int = 3,
        warmup_epochs: int = 6,
        warmup_iters: int | None = None,
        rounds: int = 10,
        image_count: int = 500,
    ) -> None:
        super().__init__()
        check_range("ISW", "clusters", clusters, 1, 255)
        self.weight, self.clusters = weight, clusters
        self.warmup_epochs, self.warmup_iters = warmup_epochs, warmup_iters
        self.rounds, self.image_count = rounds, image_count
        self.layer_count = 0
        self.active = False  # a host copy of `fitted`, so that the step needs no synchronization
        self.register_buffer("fitted", torch.tensor(False))
        self.register_load_state_dict_pre_hook(_restore_active_flag)

    @override
    def select_layers(self, model: nn.Module) -> Sequence[nn.Module]:
        layers = [m for m in model.modules() if isinstance(m, InstanceNorm) and not m.affine]
        if not layers:
            raise InputError(
                "ISW found no layer to whiten. Set "
                "model.backbone.style_norm=dict(type='InstanceNorm', affine=False)."
            )
        self.layer_count = len(layers)
        for index, layer in enumerate(layers):
            size = layer.num_features
            self.register_buffer(f"mask{index}", torch.zeros(size, size, dtype=torch.bool))
        return layers

    @property
    def masks(self) -> list[Tensor]:
        """For each layer, the covariances that are sensitive to style, (C, C)."""
        return [getattr(self, f"mask{index}") for index in range(self.layer_count)]

    @override
    def forward(self, features: list[Tensor]) -> dict[str, Tensor]:
        if not self.active:
            self.check_is_scheduled()
            return {"loss_isw": features[0].new_zeros((), dtype=torch.float32)}
        losses = [
            (compute_covariance(feature).abs() * mask).sum((1, 2)).mean() / mask.sum().clamp(min=1)
            for feature, mask in zip(features, self.masks, strict=True)
        ]
        return {"loss_isw": self.weight * torch.stack(losses).mean()}

    @override
    def start_schedule(self, context: ScheduleContext) -> None:
        check_range("ISW", "rounds", self.rounds, 1)
        check_range("ISW", "image_count", self.image_count, 1)
        _PhotometricPairs(context.loader.dataset)  # reject an unsuitable source before the warm-up
        warmup_iters = self._get_warmup_iters(context)
        if not self.active:
            context.logger.info(f"ISW starts after {warmup_iters} iterations.")
            if warmup_iters >= context.max_iters:
                context.logger.warning("This run ends within ISW's warm-up, so it never whitens.")

    def _get_warmup_iters(self, context: ScheduleContext) -> int:
        if self.warmup_iters is None:
            return self.warmup_epochs * context.epoch_length
        return self.warmup_iters

    @override
    def is_update_due(self, context: ScheduleContext) -> bool:
        return not self.active and context.iteration >= self._get_warmup_iters(context)

    @override
    def update_state(self, context: ScheduleContext) -> None:
        self.fit_masks([self.measure_variances(context, index) for index in range(self.rounds)])
        for mask in self.masks:
            broadcast(mask)
        entry_counts = ", ".join(str(int(mask.sum())) for mask in self.masks)
        context.logger.info(f"ISW's masks select {entry_counts} covariances.")

    @torch.no_grad()
    def measure_variances(self, context: ScheduleContext, round_index: int) -> list[Tensor]:
        """Return each covariance's mean variance between an image and its photometric copy."""
        model, pairs = context.model, _PhotometricPairs(context.loader.dataset)
        indices = range(round_index * self.image_count, (round_index + 1) * self.image_count)
        title = f"ISW statistics {round_index + 1}/{self.rounds}"
        totals = [torch.zeros_like(mask, dtype=torch.float32) for mask in self.masks]
        with probing(model):
            for pair in context.iter_samples(pairs, indices, title, batch_size=None):
                images = model.data_preprocessor({"inputs": pair}, False)["inputs"]
                with self.recorder as features:
                    model.backbone(images.contiguous(memory_format=model.layout))
                for total, (first, second) in zip(totals, map(compute_covariance, features)):
                    total += (first - second).square() / 2 / self.image_count
        for total in totals:
            all_reduce(total)
        return totals

    def fit_masks(self, rounds: Sequence[Sequence[Tensor]]) -> None:
        """Set each mask to the entries that are sensitive in all ``rounds``, and enable the loss.

        Args:
            rounds: For each round, the result of :meth:`measure_variances`.
        """
        for mask, variances in zip(self.masks, zip(*rounds)):
            selections = [select_sensitive_entries(v, self.clusters) for v in variances]
            mask.copy_(torch.stack(selections).all(0))
        self.fitted.fill_(True)
        self.active = True


@HOOKS.register_module()
class ISWHook(ScheduleArgumentsHook):
    """Sets ``warmup_epochs``, ``warmup_iters``, ``rounds`` and ``image_count`` of :class:`ISW`."""

    method_type = ISW
    argument_names = ("warmup_epochs", "warmup_iters", "rounds", "image_count")
