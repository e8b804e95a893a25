"""The adaptation loop: monitor, buffer, trigger, adapt, validate and commit."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import compress
from statistics import fmean
from typing import Any, Self

from ..core.seeding import EPOCH_STREAM, derive_seed
from ..errors import InputError
from .acceptance import AcceptanceCriterion, ValidationResult
from .buffer import BufferConfig, SampleBuffer
from .monitor import ImageBatch, Monitor, Prediction
from .store import RoundRecord, RoundStore
from .strategy import AdaptationStrategy, RoundContext
from .trigger import Trigger


class AdaptationLoop[MonitorT: Monitor[Any], PredictionT: Prediction]:
    """Adapts the current model of a store to the images that its monitor flags.

    It locks the store until it is closed, so use it in a ``with`` statement.

    Args:
        store: A store that contains round 0.
        strategy: Trains and loads the models.
        trigger: Decides when a round is due.
        criteria: The conditions on which a new model becomes current.
        buffer_config: The limits of each round's buffer.
        seed: The seed from which each round's seed is derived.

    Attributes:
        monitor: The monitor of the current round.
        buffer: The flagged images for the pending round.
    """

    def __init__(
        self,
        store: RoundStore,
        strategy: AdaptationStrategy[MonitorT],
        trigger: Trigger,
        criteria: Sequence[AcceptanceCriterion],
        buffer_config: BufferConfig | None = None,
        seed: int = 0,
    ) -> None:
        self.store, self.strategy, self.trigger, self.criteria = store, strategy, trigger, criteria
        self.buffer_config, self.seed = buffer_config, seed
        with ExitStack() as stack:
            stack.enter_context(store.acquire_lock())
            self._load_current_round()
            self._lock = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the lock on the store."""
        self._lock.close()

    def process_batch(self, images: ImageBatch) -> list[PredictionT]:
        """Return a prediction for each image, and buffer the flagged images."""
        predictions = self.monitor.predict_batch(images)
        self.add_observations(images, [prediction.flagged for prediction in predictions])
        return predictions

    def add_observations(self, images: ImageBatch, flags: Sequence[bool]) -> None:
        """Pass images that the monitor has scored to the trigger, and buffer the flagged ones."""
        self.buffer.add_images(compress(images, flags))
        self.trigger.add_observations(images, flags)

    def is_adaptation_due(self) -> bool:
        """Return whether the trigger requests a call of :meth:`run_round`."""
        return self.trigger.is_due(len(self.buffer))

    def run_round(self) -> RoundRecord:
        """Adapt to the buffered images, and commit the round. The next buffer starts empty.

        Raises:
            InputError: The buffer is empty.
        """
        store = self.store
        if not len(self.buffer):
            raise InputError(f"Cannot adapt: the buffer {self.buffer.directory} is empty.")
        seed = derive_seed(self.seed, EPOCH_STREAM, len(store.rounds)) // 2
        directories = store.get_round_directory(), store.pending_directory
        candidate = self.strategy.train_candidate(
            RoundContext(self.monitor, self.buffer, *directories, seed)
        )
        violations = candidate.violations or self.find_violations(candidate.validation)
        if not violations:
            candidate.save_monitor()
        shifted_images = self.trigger.get_shifted_images()
        record = store.commit_round(
            "adapted",
            candidate.validation,
            violations,
            accepted=not violations,
            details=dict(seed=seed, **candidate.details),
        )
        self._load_current_round()
        if record.accepted and shifted_images:
            predictions = self.monitor.predict_batch(shifted_images)
            self.trigger.residual_flag_rate = fmean(item.flagged for item in predictions)
        return record

    def commit_update(
        self, event: str, validation: ValidationResult, notes: list[str]
    ) -> RoundRecord:
        """Commit a model that the caller wrote to the pending directory, and keep the buffer."""
        next_directory = self.store.get_buffer_directory(len(self.store.rounds) + 1)
        SampleBuffer(next_directory, self.buffer_config).add_images(self.buffer)
        record = self.store.commit_round(event, validation, notes)
        self._load_current_round()
        return record

    def find_violations(self, validation: ValidationResult) -> list[str]:
        """Return the criteria's reasons to reject a model with these metrics."""
        references = [self.store.rounds[i].validation for i in (0, self.store.current_index)]
        return [
            violation
            for criterion in self.criteria
            for violation in criterion.find_violations(validation, references)
        ]

    def roll_back(self, index: int | None = None) -> int:
        """Switch to round ``index``, by default the current round's parent. Return its index."""
        index = self.store.roll_back(index)
        self._load_current_round()
        return index

    def _load_current_round(self) -> None:
        self.monitor = self.strategy.load_monitor(self.store.get_round_directory())
        self.buffer = SampleBuffer(self.store.get_buffer_directory(), self.buffer_config)
        self.trigger.reset_window()
