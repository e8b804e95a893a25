"""The interface through which a task trains, stores and loads its models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .acceptance import ValidationResult
from .buffer import SampleBuffer
from .monitor import Monitor


@dataclass(frozen=True)
class RoundContext[MonitorT: Monitor[Any]]:
    """The inputs of one round. A rerun after process termination receives identical inputs.

    Attributes:
        monitor: The current monitor. A strategy must not modify its model.
        buffer: The flagged images.
        parent_directory: The directory of the current round.
        output_directory: The directory of the new round.
        seed: A seed in [0, 2**31).
    """

    monitor: MonitorT
    buffer: SampleBuffer
    parent_directory: Path
    output_directory: Path
    seed: int


@dataclass(frozen=True)
class Candidate:
    """A trained model that awaits the acceptance decision.

    Attributes:
        validation: The input of the acceptance criteria.
        save_monitor: Calibrates a monitor for the model, and writes it to the round's
            ``output_directory``. It is called only if the model is accepted.
        details: JSON-compatible values for the round's record.
        violations: The strategy's own reasons to reject the model.
    """

    validation: ValidationResult
    save_monitor: Callable[[], None]
    details: Mapping[str, Any] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)


class AdaptationStrategy[MonitorT: Monitor[Any]](ABC):
    """The task-specific part of an :class:`AdaptationLoop`."""

    @abstractmethod
    def load_monitor(self, round_directory: Path) -> MonitorT:
        """Load the monitor of an accepted round."""

    @abstractmethod
    def train_candidate(self, context: RoundContext[MonitorT]) -> Candidate:
        """Adapt a copy of the current model to the buffered images, and validate it."""
