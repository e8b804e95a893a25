"""Training and fine-tuning of a VPE on MMEngine's runner."""

import copy
import io
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Any, override

import torch
from mmengine.config import Config
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..core.config import convert_build_errors
from ..core.seeding import SAMPLE_STREAM, derive_seed
from ..engine.runner import open_runner
from ..errors import InputError
from ..models.teacher import Teacher
from .config import TrainingConfig
from .datasets import Prototypes, SignSamples
from .graphed_loop import DIVERGENCE_MESSAGE, GraphedTrainLoop, supports_cuda_graph
from .vpe import VPE, compute_squared_distances


class ConsistencyTarget:
    """Computes the class logits of a frozen copy of a model, with that copy's prototype embeddings.

    Args:
        model: The model before fine-tuning.
        weight: The weight of the consistency loss.
    """

    def __init__(self, model: VPE, weight: float) -> None:
        self.network, self.weight = Teacher(model).network, weight
        self.prototype_embeddings = self.network.embed(model.prototypes.images)

    def __call__(self, normalized_images: Tensor) -> Tensor:
        """Return the logits (B, classes) of images with values in [0, 1]."""
        embeddings = self.network.encode(normalized_images)[0]
        return (
            -compute_squared_distances(embeddings, self.prototype_embeddings)
            / self.network.class_scale
        )


class _TrainingModule(BaseModel):
    """Binds the loss arguments that are the same for all batches, so that batches are tensors."""

    def __init__(self, model: VPE, clean_count: int, consistency_weight: float) -> None:
        super().__init__()
        self.student, self.clean_count = copy.deepcopy(model), clean_count
        self.target = ConsistencyTarget(model, consistency_weight) if consistency_weight else None

    @override
    def forward(self, inputs: Tensor, labels: Tensor, mode: str = "loss") -> dict[str, Tensor]:
        return self.student.loss(inputs, labels, self.clean_count, self.target)


def compute_sampling_weights(labels: Tensor, class_balance_power: float) -> Tensor:
    """Return each sample's class count to the power of ``-class_balance_power``."""
    return labels.bincount()[labels].float() ** -class_balance_power


class MixedBatchDataset(Dataset[dict[str, Tensor]]):
    """A dataset of whole batches, each of which depends only on ``seed`` and its index.

    Args:
        sample_sets: The clean samples, then any sets of stylized samples. The nonempty stylized
            sets equally divide the part of a batch that ``config.clean_share`` leaves.
        config: The number, size and composition of the batches.
        seed: The seed of the sampling.

    Attributes:
        clean_count: The number of clean samples at the start of each batch.
    """

    def __init__(
        self, sample_sets: Sequence[SignSamples], config: TrainingConfig, seed: int
    ) -> None:
        self.length, self.seed = config.iterations, seed
        stylized_sets = [samples for samples in sample_sets[1:] if len(samples)]
        set_count = len(stylized_sets)
        stylized_count = round(config.batch_size * (1 - config.clean_share)) if set_count else 0
        self.clean_count = config.batch_size - stylized_count
        counts = [self.clean_count, *((stylized_count + i) // set_count for i in range(set_count))]
        self.sources = [
            (samples, count, compute_sampling_weights(samples.labels, config.class_balance_power))
            for samples, count in zip([sample_sets[0], *stylized_sets], counts)
            if count
        ]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        generator = torch.Generator().manual_seed(derive_seed(self.seed, SAMPLE_STREAM, index))
        subsets = [
            samples[torch.multinomial(weights, count, replacement=True, generator=generator)]
            for samples, count, weights in self.sources
        ]
        batch = sum(subsets[1:], subsets[0])
        return dict(inputs=batch.images, labels=batch.labels)


def build_model(model_config: Mapping[str, Any], prototypes: Prototypes, seed: int = 0) -> VPE:
    """Build a model with seeded random weights, on the CPU."""
    with torch.random.fork_rng([]), convert_build_errors():
        torch.default_generator.manual_seed(seed)
        model = MODELS.build(dict(model_config))
    model.prototypes = prototypes
    return model


def train_model(
    model: VPE,
    sample_sets: Sequence[SignSamples],
    config: TrainingConfig,
    log_directory: Path,
    seed: int,
) -> VPE:
    """Return a trained copy of ``model``. See :class:`MixedBatchDataset` for ``sample_sets``.

    Raises:
        InputError: The training diverged, or its log cannot be written.
    """
    dataset = MixedBatchDataset(sample_sets, config, seed)
    module = _TrainingModule(model, dataset.clean_count, config.consistency)
    is_graphed = config.cuda_graph and supports_cuda_graph(model)
    loader = DataLoader(dataset, batch_size=None, pin_memory=is_graphed)
    cfg = _build_runner_config(config, log_directory, seed, is_graphed)
    with ExitStack() as stack:
        with redirect_stdout(io.StringIO()):  # the logger binds stdout, which is for results
            runner = stack.enter_context(open_runner(cfg, model=module, train_dataloader=loader))
        module.to(model.device)  # the runner moves it to any available GPU
        runner.train()
    if not all(value.isfinite().all() for value in module.state_dict().values()):
        raise InputError(DIVERGENCE_MESSAGE)
    module.zero_grad()
    return module.student.eval()


def _build_runner_config(
    config: TrainingConfig, log_directory: Path, seed: int, is_graphed: bool
) -> Config:
    warmup_end = max(config.iterations // 20, 2)
    schedule = [
        dict(type="LinearLR", start_factor=0.05, end=warmup_end, by_epoch=False),
        dict(type="CosineAnnealingLR", begin=warmup_end, end=config.iterations + 3, by_epoch=False),
    ]
    loop = dict(type=GraphedTrainLoop) if is_graphed else dict(by_epoch=False)
    settings = dict(
        work_dir=str(log_directory),
        train_cfg=dict(loop, max_iters=config.iterations),
        optim_wrapper=dict(constructor="FusedOptimWrapperConstructor", optimizer=config.optimizer),
        param_scheduler=schedule if config.use_cosine_schedule else None,
        default_hooks=dict(
            checkpoint=None,
            sampler_seed=None,
            logger=dict(type="LoggerHook", interval=100, log_metric_by_epoch=False),
            progress=dict(type="TrainProgressHook", title=log_directory.name),
        ),
        log_processor=dict(by_epoch=False),
        randomness=dict(seed=seed),
        default_scope=None,
    )
    return Config(settings)
