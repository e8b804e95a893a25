"""The base of ADA, ME-ADA and M-ADA: rounds of gradient ascent on pixels, with stored results."""

import math
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, override

import torch
import torch.nn.functional as F
from mmpretrain.registry import HOOKS
from torch import Tensor

from ...augment import probing
from ...augment.input_gradient import compute_input_gradient
from ...core import formats
from ...core.checkpoint import read_checkpoint, write_checkpoint
from ...core.progress import show_progress
from ...core.seeding import STATISTICS_STREAM, derive_seed, preserve_random_state
from ...core.structures import TrainingBatch
from ...core.validation import check_range
from ...engine.loop import seed_all
from ...errors import InputError
from ...regularizers.schedule import ScheduleArgumentsHook, ScheduleContext, ScheduledMethod
from ..classifier import DGClassifier
from ..labels import get_labels

MAX_POOL_BYTES = 16 * 2**30

ExtraObjective = Callable[[Tensor, Tensor], Tensor | float]
"""Maps images and their logits to a value for each image, (B,)."""


class Pool(NamedTuple):
    """Normalized images in float16, and their labels."""

    images: Tensor
    labels: Tensor

    @property
    def size(self) -> int:
        """The number of images."""
        return len(self.labels)

    def select_rows(self, rows: Tensor | slice) -> "Pool":
        """Return the samples at ``rows``."""
        return Pool(self.images[rows], self.labels[rows])

    def sample_subset(self, count: int) -> "Pool":
        """Sample up to ``count`` images without replacement."""
        return self.select_rows(torch.randperm(self.size, device=self.labels.device)[:count])

    def sample_batch(self, count: int) -> "Pool":
        """Sample ``count`` images with replacement, in float32."""
        rows = torch.randint(self.size, (count,), device=self.labels.device)
        return Pool(self.images[rows].float(), self.labels[rows])


def concatenate_pools(*pools: Pool | None) -> Pool:
    """Concatenate the ``pools`` that are not ``None``."""
    return Pool(*map(torch.cat, zip(*filter(None, pools))))


class PoolClassifier(DGClassifier, ScheduledMethod):
    """A classifier that generates adversarial images in rounds, and keeps them in a pool.

    All ranks generate the same images. Each round is written once, as ``pool_<id>.pth`` beside the
    checkpoints that name it.

    Args:
        rounds: The number of rounds.
        steps: The number of gradient ascent steps.
        interval: The number of iterations before each round.
        step_size: The step size of the ascent.
        gamma: The weight of the distance between the embeddings of an image and of its origin.
        reference_batch: The papers ascend on means over a batch of this size, so it divides the
            step. Here it is a constant, independent of the number of images in one pass.
        **kwargs: See :class:`DGClassifier`.
    """

    def __init__(
        self,
        *,
        rounds: int,
        steps: int,
        interval: int = 100,
        step_size: float = 1.0,
        gamma: float = 1.0,
        reference_batch: int = 32,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        class_name = type(self).__name__
        counts = dict(
            rounds=rounds, steps=steps, interval=interval, reference_batch=reference_batch
        )
        for name, count in counts.items():
            check_range(class_name, name, count, 1)
        if not hasattr(getattr(self, "head", None), "pre_logits") or self.uses_soft_labels:
            raise InputError(
                f"{class_name} needs a head with `pre_logits`, and no batch augmentation."
            )
        self.rounds, self.steps, self.interval, self.gamma = rounds, steps, interval, gamma
        self.step_size = step_size / reference_batch
        self.source_size = 0
        self.pool: Pool | None = None
        self.round_sizes: list[int] = []
        self._round_filenames: list[str] = []

    def compute_round_size(self, source_size: int, earlier_sizes: list[int]) -> int:
        """Return the number of images of the round that follows rounds of ``earlier_sizes``."""
        raise NotImplementedError

    def generate_round(self, source: Pool, count: int) -> Pool:
        """Generate the ``count`` images of the next round."""
        raise NotImplementedError

    def build_extra_objective(self, origins: Tensor) -> ExtraObjective:
        """Return the method's additional term for an ascent that starts at ``origins``."""
        return lambda images, logits: 0.0

    def append_samples(self, samples: Pool, filename: str | None = None) -> None:
        """Add a round's ``samples`` to the pool. ``filename`` is their file, if they have one."""
        self.pool = concatenate_pools(self.pool, samples)
        self.round_sizes.append(samples.size)
        self._round_filenames.append(filename or f"pool_{uuid.uuid4().hex[:12]}.pth")

    def generate_adversarial_samples(self, origins: Pool) -> Pool:
        """Maximize each image's cross-entropy + extra term - gamma * distance, in eval mode.

        It runs in fp32, since a step is below the resolution of bf16.
        """
        element_limit = 2**22 if origins.images.is_cuda else 2**18
        batch_size = max(element_limit // origins.images[0].numel(), 1)
        batches = list(zip(origins.images.split(batch_size), origins.labels.split(batch_size)))
        with probing(self.inner):
            results = [
                self._run_ascent(images.float(), labels).half()
                for images, labels in show_progress(batches, "ascent")
            ]
        return Pool(torch.cat(results), origins.labels)

    def _embed_and_classify(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.inner.extract_feat(images.contiguous(memory_format=self.layout))
        return self.head.pre_logits(features), self.head(features)

    def _run_ascent(self, images: Tensor, labels: Tensor) -> Tensor:
        anchors = self._embed_and_classify(images)[0]
        compute_extra_term = self.build_extra_objective(images)

        def compute_objective(perturbed: Tensor) -> Tensor:
            embeddings, logits = self._embed_and_classify(perturbed)
            distances = (embeddings - anchors).square().flatten(1).mean(1)
            losses = F.cross_entropy(logits, labels, reduction="none")
            return losses + compute_extra_term(perturbed, logits) - self.gamma * distances

        for _ in range(self.steps):
            images = images + self.step_size * compute_input_gradient(images, compute_objective)
        return images

    @override
    def compute_losses(self, batch: TrainingBatch) -> dict[str, Tensor]:
        self.check_is_scheduled()
        return super().compute_losses(batch)

    @override
    def start_schedule(self, context: ScheduleContext) -> None:
        self.source_size = context.source_size
        image_bytes = 2 * math.prod(context.loader.dataset[0]["inputs"].shape)
        sizes: list[int] = []
        for _ in range(self.rounds):
            sizes.append(self.compute_round_size(self.source_size, sizes))
            if (self.source_size + sum(sizes)) * image_bytes > MAX_POOL_BYTES:
                raise InputError(
                    f"The pool would exceed {MAX_POOL_BYTES >> 30} GiB in round {len(sizes)}. "
                    f"Reduce model.rounds={self.rounds}, the image size or the number of images."
                )

    @override
    def is_update_due(self, context: ScheduleContext) -> bool:
        return len(self.round_sizes) < min(self.rounds, context.iteration // self.interval)

    @override
    def update_state(self, context: ScheduleContext) -> None:
        device = self.data_preprocessor.device
        count = self.compute_round_size(self.source_size, self.round_sizes)
        with preserve_random_state([device] if device.type == "cuda" else []):
            batches = context.iter_source_batches("source", batch_size=256, is_sharded=False)
            source = concatenate_pools(*map(self._convert_to_pool, batches))
            seed_all(
                derive_seed(context.seed, STATISTICS_STREAM, len(self.round_sizes))
            )  # on all ranks
            self.append_samples(self.generate_round(source, count))
        context.logger.info(f"Round {len(self.round_sizes)} generated {count:,} images.")

    def _convert_to_pool(self, batch: dict[str, Any]) -> Pool:
        data = self.data_preprocessor(batch, False)  # without its training augmentation
        images = data["inputs"].half()
        return Pool(images, get_labels(data["data_samples"]).to(images.device))

    @override
    def save_artifacts(self, directory: Path) -> dict[str, Any]:
        rounds = zip(*(tensor.split(self.round_sizes) for tensor in self.pool or ()))
        for filename, tensors in zip(self._round_filenames, rounds):
            if not (directory / filename).exists():
                samples = Pool(*(tensor.to("cpu", copy=True) for tensor in tensors))
                write_checkpoint(directory / filename, samples._asdict(), formats.POOL)
        return dict(pool=list(self._round_filenames))

    @override
    def load_artifacts(self, directory: Path, metadata: Mapping[str, Any]) -> None:
        for filename in (Path(entry).name for entry in metadata.get("pool", ())):
            if not (path := directory / filename).is_file():
                raise InputError(f"Resuming needs {path}. Copy it along with the checkpoint.")
            content, device = read_checkpoint(path, formats.POOL), self.data_preprocessor.device
            samples = Pool(content["images"].to(device), content["labels"].to(device))
            self.append_samples(samples, filename)


@HOOKS.register_module()
class PoolHook(ScheduleArgumentsHook):
    """Checks that the model is a :class:`PoolClassifier`, whose arguments define the schedule."""

    method_type = PoolClassifier
    is_recorded = False
