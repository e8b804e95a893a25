"""The criteria that decide whether an adapted model replaces the current one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override

type ValidationResult = Mapping[str, Any]
"""JSON-compatible metrics of a model on labeled source data, by name."""


class AcceptanceCriterion(ABC):
    """One condition that a new model must satisfy."""

    @abstractmethod
    def find_violations(
        self, validation: ValidationResult, references: Sequence[ValidationResult]
    ) -> list[str]:
        """Return a sentence for each reason to reject a model.

        Args:
            validation: The new model's metrics.
            references: The metrics of round 0 and of the current round. Round 0 is included so
                that small regressions cannot accumulate.
        """


@dataclass(frozen=True)
class MaxMetricDrop(AcceptanceCriterion):
    """Rejects a model whose metrics drop by more than ``max_drops`` from the best reference.

    Attributes:
        max_drops: The largest tolerated drop of each metric. Higher values must be better.
        split_name: The name of the validation data in messages.
    """

    max_drops: Mapping[str, float]
    split_name: str = "Source"

    @override
    def find_violations(
        self, validation: ValidationResult, references: Sequence[ValidationResult]
    ) -> list[str]:
        best = {name: max(metrics[name] for metrics in references) for name in self.max_drops}
        return [
            f"{self.split_name} {name} fell from {best[name]:.3f} to {validation[name]:.3f}."
            for name, max_drop in self.max_drops.items()
            if not validation[name] >= best[name] - max_drop  # also true for NaN
        ]
