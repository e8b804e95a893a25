"""The stages of a controlled evaluation of the sign loop.

The monitor receives degraded images of tracks that are disjoint from training, validation and
test. The test set is degraded by a procedural generator that the adaptation never calls.
"""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import TRANSFORMS
from torch import Tensor

from ...adaptation import SampleBuffer
from ...core.config import convert_build_errors
from ...core.filesystem import write_json
from ...core.formats import SIGN_STAGE
from ...core.seeding import STATISTICS_STREAM, derive_seed
from ...errors import InputError
from ..config import SignConfig
from ..datasets import SignSamples
from ..loop import SignLoop
from ..metrics import compute_detection_scores, evaluate_model, summarize_scores
from ..monitor import BATCH_SIZE, SignMonitor
from ..strategy import stylize_samples
from ..stylizers import build_stylizer
from ..training import build_model, train_model
from ..vpe import VPE

CLEAN = "clean"
_RESERVED_NAMES = {CLEAN, "before", "after", "one_shot"}

type StageResult = dict[str, Any]


class Experiment:
    """The test sets and the stages of an experiment. Each finished stage is stored for resuming.

    Attributes:
        test_sets: The clean test set, and a copy for each degradation.
        loop: The open loop. The caller sets it before running a stage.
    """

    loop: SignLoop

    def __init__(self, config: SignConfig, work_dir: Path) -> None:
        self.config, self.work_dir = config, work_dir
        self.stage_directory, self.log_directory = work_dir / "stages", work_dir / "logs"
        with convert_build_errors():
            self.degradations = {
                name: TRANSFORMS.build(dict(transform_config))
                for name, transform_config in config.experiment.degradations.items()
                if transform_config
            }
        if not self.degradations:
            raise InputError("experiment.degradations is empty. Add a degradation.")
        for name in (*self.degradations, *config.experiment.baselines):
            if name in _RESERVED_NAMES or not name.isidentifier():
                raise InputError(
                    f"Invalid degradation or baseline name {name!r}. Use letters, digits and _, "
                    f"and none of {', '.join(sorted(_RESERVED_NAMES))}."
                )
        if not config.split.stream:
            raise InputError("An experiment requires split.stream above 0, as in split.stream=0.1.")
        self.first_degradation = next(iter(self.degradations))
        # Read the test set now, so that its errors are reported before the training.
        self.dataset = config.build_dataset()
        self.prototypes = self.dataset.read_prototypes(config.letterbox.size)
        clean_samples = self.dataset.read("test", self.prototypes.names, config.letterbox)
        self.test_sets = {CLEAN: clean_samples} | {
            name: self.degrade_samples(clean_samples, name, "test") for name in self.degradations
        }

    def degrade_samples(self, samples: SignSamples, degradation: str, split: str) -> SignSamples:
        """Apply a degradation, with a seed that depends on its name and on ``split``."""
        position = zlib.crc32(f"{degradation} {split}".encode())
        seed = derive_seed(self.config.seed, STATISTICS_STREAM, position)
        masks = samples.compute_masks(self.prototypes)
        return samples.replace_images(
            self.degradations[degradation].apply(samples.images, masks, seed)
        )

    def has_stage(self, name: str) -> bool:
        """Return whether the stage ``name`` has finished."""
        return (self.stage_directory / f"{name}.json").exists()

    def run_stage(self, name: str, function: Callable[..., Any], *args: object) -> StageResult:
        """Return the stored result of a stage, computing it as ``function(*args)`` if necessary."""
        path = self.stage_directory / f"{name}.json"
        if not path.exists():
            write_json(path, SIGN_STAGE.add_version(result=function(*args)))
        return SIGN_STAGE.read_json(path, "result")["result"]

    def load_monitor_after(self, round_index: int) -> SignMonitor:
        """Load the monitor that was current after round ``round_index``."""
        directory = self.loop.store.get_round_directory(self._get_current_index_after(round_index))
        return self.loop.strategy.load_monitor(directory)

    def evaluate_round(self, round_index: int) -> StageResult:
        """Evaluate the classifier and the monitor after round ``round_index`` on each test set."""
        monitor = self.load_monitor_after(round_index)
        novelty_scores, monitor_metrics = {}, {}
        for name, samples in self.test_sets.items():  # the clean set is first
            scores = monitor.compute_scores(samples.images)
            flags, is_correct = monitor.compute_flags(scores), scores.labels == samples.labels
            novelty_scores[name] = dict(
                monitor=monitor.compute_novelty(scores),
                distance=scores.distances,
                max_softmax=-scores.log_odds,
            )
            monitor_metrics[name] = dict(
                flagged=_compute_true_ratio(flags),
                errors_flagged=_compute_true_ratio(flags[~is_correct]),
                accuracy_when_sure=_compute_true_ratio(is_correct[~flags]),
                against_clean={
                    score_name: compute_detection_scores(novelty_scores[CLEAN][score_name], values)
                    for score_name, values in novelty_scores[name].items()
                    if name != CLEAN
                },
            )
        return dict(tests=self._evaluate_model(monitor.model), monitor=monitor_metrics)

    def run_round(self, degradation: str, round_index: int) -> StageResult:
        """Pass the degraded stream split to the loop, adapt once, and evaluate the result."""
        loop = self.loop
        self.run_stage(f"round_{round_index}_start", self._check_loop_unchanged, round_index)
        if len(loop.store.rounds) <= round_index:
            stream = loop.splits.stream
            if not len(stream):
                raise InputError(f"split.stream={self.config.split.stream} selects no track.")
            indices = torch.arange(len(stream)).repeat(self.config.experiment.stream_copies)
            generator = torch.Generator().manual_seed(round_index)
            shuffled = stream[indices[torch.randperm(len(indices), generator=generator)]]
            degraded = self.degrade_samples(shuffled, degradation, "stream")
            for images in degraded.images.split(BATCH_SIZE):
                loop.process_batch(images)
            if not len(loop.buffer):
                raise InputError(f"The monitor flagged no {degradation} image. Raise its severity.")
            loop.run_round()
        record = loop.store.rounds[round_index]
        return dict(self.evaluate_round(round_index), record=record.to_json())

    def run_baseline(self, name: str, stylizer_config: Mapping[str, Any] | None) -> StageResult:
        """Repeat the first round's fine-tuning with another stylizer or with none."""
        sample_sets = [self.loop.splits.train]
        if stylizer_config:
            sample_sets.append(self._stylize_train_split(stylizer_config))
        model, seed = self.load_monitor_after(0).model, self.loop.store.rounds[1].details["seed"]
        return self._evaluate_model(
            train_model(model, sample_sets, self.config.retrain, self.log_directory / name, seed)
        )

    def train_from_scratch(self, name: str, clean_ratio: float) -> StageResult:
        """Train and evaluate a model of the paper's Table I, from random weights."""
        config = self.config
        model = train_model(
            build_model(config.model, self.prototypes, config.seed).to(self.loop.device),
            [self.loop.splits.train, self._stylized_samples],
            replace(config.train, clean_share=clean_ratio),
            self.log_directory / name,
            config.seed,
        )
        return {
            test: summarize_scores(scores) for test, scores in self._evaluate_model(model).items()
        }

    @cached_property
    def _stylized_samples(self) -> SignSamples:
        return self._stylize_train_split(self.config.stylizer)

    def _stylize_train_split(self, stylizer_config: Mapping[str, Any]) -> SignSamples:
        """Stylize with the buffer and the seed of the first round."""
        store, samples = self.loop.store, self.loop.splits.train
        with convert_build_errors():
            stylizer = build_stylizer(stylizer_config, self.loop.device)
        styles, seed = SampleBuffer(store.get_buffer_directory(1)), store.rounds[1].details["seed"]
        return stylize_samples(
            stylizer, styles, samples, self.prototypes, self.config, seed
        ).samples

    def _evaluate_model(self, model: VPE) -> StageResult:
        return {name: evaluate_model(model, samples) for name, samples in self.test_sets.items()}

    def _get_current_index_after(self, round_index: int) -> int | None:
        record = self.loop.store.rounds[round_index]
        return round_index if record.accepted else record.parent

    def _check_loop_unchanged(self, round_index: int) -> None:
        """Raise ``InputError`` if a watch or a rollback changed the loop before ``round_index``."""
        store = self.loop.store
        if (
            len(store.rounds) != round_index
            or len(self.loop.buffer)
            or store.current_index != self._get_current_index_after(round_index - 1)
        ):
            raise InputError(
                f"{store.directory} was changed outside the experiment. Use another --work-dir."
            )


def _compute_true_ratio(mask: Tensor) -> float | None:
    return mask.double().mean().item() if len(mask) else None
