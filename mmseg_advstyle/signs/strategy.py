"""Eq. 4-6: stylize training images with the buffered styles, and retrain on them."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, override

import torch
from torch import Tensor

from ..adaptation import AdaptationStrategy, Candidate, RoundContext
from ..core.config import convert_build_errors
from .config import SignConfig
from .datasets import Prototypes, SignSamples
from .metrics import evaluate_model, summarize_scores
from .monitor import SignMonitor
from .splits import SignSplits
from .store import (
    ReplayBuffer,
    SignStore,
    read_monitor,
    read_replay_buffer,
    write_examples,
    write_round,
)
from .stylizers import Stylizer, build_stylizer
from .stylizers.surface import RandomSource, apply_binomial_blur
from .training import compute_sampling_weights, train_model

_EXAMPLE_COUNT = 12
_CHUNK_SIZE = 1024


class AugmentationResult(NamedTuple):
    """The stylized data of one round.

    Attributes:
        samples: The accepted images, with the labels of their content images.
        rejection_rates: The ratio of rejected images of each class.
        examples: A few triples of content, style and stylized image.
    """

    samples: SignSamples
    rejection_rates: dict[str, float]
    examples: Tensor


def randomize_exposure(images: Tensor, seed: int) -> Tensor:
    """Apply a random gamma to ``uint8`` images, blur half, and lower the contrast of half.

    Degradations cause most errors on low-quality images, of which a training set has few.
    """
    rng, values, image_count = RandomSource(seed, images.device), images.float(), len(images)
    values = values.lerp(
        apply_binomial_blur(apply_binomial_blur(values)),
        rng.uniform(-1, 1, image_count).clamp_min(0),
    )
    maxima = values.amax((1, 2, 3), True).clamp_min(1)
    values = maxima * (values / maxima) ** rng.uniform(-0.5, 0.5, image_count).exp()
    contrast_loss = rng.uniform(-0.6, 0.6, image_count).clamp_min(0)
    return values.lerp(values.mean((1, 2, 3), True), contrast_loss).round().byte()


def stylize_samples(
    stylizer: Stylizer,
    style_images: Iterable[Tensor],
    clean_samples: SignSamples,
    prototypes: Prototypes,
    config: SignConfig,
    seed: int,
) -> AugmentationResult:
    """Train ``stylizer``, and apply it to random clean samples and prototypes."""
    generator = torch.Generator().manual_seed(seed)
    styles = torch.stack(list(style_images)).contiguous(memory_format=torch.channels_last)
    stylizer.fit(styles, clean_samples.images, clean_samples.compute_masks(prototypes), seed)
    total_count = max(round(config.augment.copies * len(clean_samples)), 1)
    prototype_count = round(total_count * config.augment.prototype_share)
    weights = compute_sampling_weights(clean_samples.labels, config.retrain.class_balance_power)
    indices = torch.multinomial(weights, total_count, replacement=True, generator=generator)
    prototype_indices = torch.arange(prototype_count) % len(prototypes.names)
    contents = clean_samples[indices[prototype_count:]] + prototypes.to_samples()[prototype_indices]
    results = []
    for rows in torch.arange(total_count).split(_CHUNK_SIZE):
        exposure_seed, style_seed = torch.randint(2**31, (2,), generator=generator).tolist()
        contents.images[rows] = randomize_exposure(contents.images[rows], exposure_seed)
        masks = contents[rows].compute_masks(prototypes)
        results.append(stylizer(contents.images[rows], masks, style_seed))
    images, is_accepted, style_indices = map(torch.cat, zip(*results))
    rejection_rates = {
        prototypes.names[label]: (~is_accepted[contents.labels == label]).double().mean().item()
        for label in contents.labels.unique().tolist()
    }
    rows = is_accepted.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=generator)[:_EXAMPLE_COUNT]]
    examples = torch.stack([contents.images[rows], styles[style_indices[rows]], images[rows]], 1)
    return AugmentationResult(
        contents.replace_images(images)[is_accepted], rejection_rates, examples
    )


def update_replay_buffer(
    replay: ReplayBuffer, new_samples: SignSamples, capacity: int, seed: int
) -> ReplayBuffer:
    """Return at most ``capacity`` samples, divided equally among the earlier rounds and this."""
    generator = torch.Generator().manual_seed(seed)

    def select_random_samples(samples: SignSamples, round_count: int) -> SignSamples:
        sample_count = capacity * round_count // (replay.round_count + 1)
        return samples[torch.randperm(len(samples), generator=generator)[:sample_count]]

    samples = select_random_samples(*replay) + select_random_samples(new_samples, 1)
    return ReplayBuffer(samples, replay.round_count + 1)


class StyleTransferStrategy(AdaptationStrategy[SignMonitor]):
    """Fine-tunes on clean, newly stylized and replayed samples."""

    def __init__(self, config: SignConfig, store: SignStore, device: torch.device) -> None:
        self.config, self.store, self.device = config, store, device

    @cached_property
    def splits(self) -> SignSplits:
        """The stored samples, read on first use."""
        return self.store.read_splits()

    @cached_property
    def stylizer(self) -> Stylizer:
        """The stylizer, built on first use since it may download weights."""
        with convert_build_errors():
            return build_stylizer(self.config.stylizer, self.device)

    @override
    def load_monitor(self, round_directory: Path) -> SignMonitor:
        return read_monitor(round_directory, self.config.model, self.device)

    @override
    def train_candidate(self, context: RoundContext[SignMonitor]) -> Candidate:
        config, splits, seed = self.config, self.splits, context.seed
        model, directory = context.monitor.model, context.output_directory
        replay = read_replay_buffer(context.parent_directory)
        stylized = stylize_samples(
            self.stylizer, context.buffer, splits.train, model.prototypes, config, seed
        )
        sample_sets = [splits.train, stylized.samples, replay.samples]
        model = train_model(model, sample_sets, config.retrain, directory / "retraining", seed)
        write_examples(directory, stylized.examples)

        def save_monitor() -> None:
            updated = update_replay_buffer(replay, stylized.samples, config.augment.memory, seed)
            write_round(directory, SignMonitor.from_splits(model, splits, config.monitor), updated)

        details = dict(
            stylizer=type(self.stylizer).__name__,
            styles=len(context.buffer),
            stylised=len(stylized.samples),
            rejected=stylized.rejection_rates,
        )
        return Candidate(
            summarize_scores(evaluate_model(model, splits.validation)), save_monitor, details
        )
