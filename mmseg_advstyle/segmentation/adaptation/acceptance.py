"""The criteria for accepting an adapted segmentor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from ...adaptation.acceptance import AcceptanceCriterion, ValidationResult
from .settings import AcceptanceSettings

_SCORE_TITLES = dict(
    source_mIoU="source mIoU",
    restyled_mIoU="mIoU on source images in the frames' colors",
    label_mIoU="mIoU against the frames' pseudo-labels",
)
# Below this perplexity, one class covers nearly all pixels. That is a collapse only if the source
# has several large classes; a rare defect on a background is not.
_COLLAPSED_PERPLEXITY, _DIVERSE_PERPLEXITY = 1.5, 3.0


def compute_entropy(fractions: ValidationResult) -> float:
    """Compute the entropy, in nats, of the classes' ``fractions``."""
    return -sum(value * math.log(value) for value in fractions.values() if value)


@dataclass(frozen=True)
class SegmentationCriterion(AcceptanceCriterion):
    """Rejects a model whose source mIoU falls too far, or whose predicted classes collapse.

    It reads results of :func:`.validation.validate_segmenter`.
    """

    settings: AcceptanceSettings

    @override
    def find_violations(
        self, validation: ValidationResult, references: Sequence[ValidationResult]
    ) -> list[str]:
        violations = self.find_score_drops(validation, references)
        return violations + self._find_collapse(validation, references[-1])

    def find_score_drops(
        self, validation: ValidationResult, references: Sequence[ValidationResult]
    ) -> list[str]:
        """Return a sentence for each mIoU that is too far below the best of ``references``."""
        violations = []
        for key, title in _SCORE_TITLES.items():
            scores = [item[key] for item in references if key in item and key in validation]
            max_drop = self.settings.max_source_drop
            if scores and not validation[key] >= (1 - max_drop) * max(scores):
                violations.append(
                    f"The {title} fell from {max(scores):.1f} to {validation[key]:.1f}, by more "
                    f"than adaptation.acceptance.max_source_drop ({max_drop:.0%} of it)."
                )
        return violations

    def find_teacher_violations(
        self, validation: ValidationResult, student: ValidationResult
    ) -> list[str]:
        """Return the reasons why a teacher with these metrics would make ``student`` worse."""
        return [
            f"Nothing was trained, since the teacher fails the acceptance test. {violation} Check "
            "the frames, give another --teacher, or use --recipe self_distillation."
            for violation in self.find_violations(validation, [student, {}])
        ]

    def _find_collapse(
        self, validation: ValidationResult, reference: ValidationResult
    ) -> list[str]:
        fractions, min_ratio = validation["frame_classes"], self.settings.min_class_diversity
        entropy, largest_class = compute_entropy(fractions), max(fractions, key=fractions.get)
        reference_entropy = compute_entropy(reference.get("frame_classes", {}))
        source_entropy = compute_entropy(validation.get("source_classes", {}))
        description = (
            f"The predicted classes collapsed: {largest_class!r} covers "
            f"{fractions[largest_class]:.0%} of the frames, and their entropy is {entropy:.2f}"
        )
        if entropy < min_ratio * reference_entropy:
            return [
                f"{description}, less than adaptation.acceptance.min_class_diversity "
                f"({min_ratio:g}) times the {reference_entropy:.2f} before."
            ]
        is_collapsed = entropy < math.log(_COLLAPSED_PERPLEXITY)
        if min_ratio and is_collapsed and source_entropy > math.log(_DIVERSE_PERPLEXITY):
            return [f"{description}, against {source_entropy:.2f} in the source's labels."]
        return []
