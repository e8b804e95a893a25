"""The ``adaptation`` section of a config."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from ...adaptation.config import Range, Ratio
from ...errors import InputError

DEFAULT_TEACHERS = ("dinov2", "self", None)


@dataclass(frozen=True)
class LabelSettings:
    """How a frozen teacher labels the frames.

    Attributes:
        scales: The image scales whose class probabilities are averaged.
        flip: Whether each scale is also predicted mirrored.
        keep_ratio: The fraction of each class's pixels that is kept, by descending confidence.
            Pixels with a confidence above 0.9 are always kept.
        source_style: Whether each frame first gets the source's mean channel statistics, or
            without a source those of all frames. That aligns frames of different lighting.
        prototype_weight: The factor of a pixel's cosine with each class's mean feature on the
            frames, which is added to its log probabilities.
    """

    scales: tuple[float, ...] = (1.0,)
    flip: bool = False
    keep_ratio: Ratio = 1.0
    source_style: bool = False
    prototype_weight: Annotated[float, Range(0, 100)] = 0.0

    def __post_init__(self) -> None:
        match self.scales:
            case [_, *_] if all(isinstance(s, (int, float)) and 0 < s <= 4 for s in self.scales):
                object.__setattr__(self, "scales", tuple(map(float, self.scales)))
            case _:
                raise InputError(
                    f"adaptation.labels.scales must list numbers in (0, 4], got {self.scales!r}."
                )


@dataclass(frozen=True)
class AcceptanceSettings:
    """When an adapted model is rejected.

    Attributes:
        max_source_drop: The largest tolerated fall of the source mIoU, as a fraction of it.
        min_class_diversity: The smallest tolerated ratio of the predicted classes' entropy on the
            frames to that before adaptation.
    """

    max_source_drop: Ratio = 0.15
    min_class_diversity: Ratio = 0.6


@dataclass(frozen=True)
class AdaptationSettings:
    """What ``advstyle adapt`` does. A recipe in ``configs/adapt/recipes`` gives the defaults.

    Attributes:
        methods: The configs of the ``FrameMethod`` regularizers. Without any, nothing is trained.
        length: The length of the run, as a multiple of the config's.
        lr_scale: The learning rate, as a multiple of the config's.
        teacher: The frozen teacher if none is given: ``dinov2`` is trained on the source first,
            and ``self`` is the model before adaptation.
        batch_norm_weight: The weight of the frames' statistics in batch norm before training.
        rare_class_prob: See :class:`AttachFrame`.
        max_frames: The largest number of frames that are used.
    """

    methods: list[dict[str, Any]] = field(default_factory=list)
    length: Annotated[float, Range(1e-6, 100)] = 1.0
    lr_scale: Annotated[float, Range(0, 1e6)] = 1.0
    teacher: str | None = None
    labels: LabelSettings = LabelSettings()
    batch_norm_weight: Ratio = 0.0
    rare_class_prob: Ratio = 0.0
    max_frames: Annotated[int, Range(2, 1_000_000)] = 10_000
    acceptance: AcceptanceSettings = AcceptanceSettings()

    def __post_init__(self) -> None:
        if self.teacher not in DEFAULT_TEACHERS:
            raise InputError(
                f"adaptation.teacher must be one of {DEFAULT_TEACHERS}, got {self.teacher!r}. "
                "Give another model with --teacher CONFIG CHECKPOINT."
            )
        if not self.methods and not self.batch_norm_weight:
            raise InputError("adaptation.methods is empty, so nothing would change. Add a method.")
