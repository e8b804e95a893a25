"""The typed settings of a sign loop. Field names are the keys of ``configs/signs``."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Annotated, Any

import torch
from mmengine.config import Config
from mmengine.registry import DATASETS, OPTIMIZERS

from ..adaptation import BufferConfig, check_calibration_size
from ..adaptation.config import Range, Ratio, parse_config
from ..core.config import ConfigLike, convert_build_errors, load_config
from ..core.run_record import get_run_name
from ..core.settings import Settings, to_json_compatible
from ..errors import InputError
from .datasets import Letterbox, SignDataset


@dataclass(frozen=True)
class SplitConfig:
    """The ratios of each class's tracks that are excluded from training."""

    validation: Ratio
    stream: Ratio


@dataclass(frozen=True)
class TrainingConfig:
    """The ``train`` and ``retrain`` sections.

    Attributes:
        clean_share: The ratio of clean images in each batch, the paper's p.
        consistency: The weight of the consistency loss, the paper's lambda.
        class_balance_power: 0 samples classes at their frequencies, and 1 samples them uniformly.
        use_cosine_schedule: Use a warm-up and a cosine decay instead of a constant learning rate.
        cuda_graph: On a GPU, replay the step of a plain ``VPE`` as a CUDA graph.
    """

    iterations: Annotated[int, Range(1, 10**9)]
    optimizer: dict[str, Any]
    batch_size: Annotated[int, Range(2, 10**5)] = 128
    clean_share: Ratio = 0.5
    consistency: Annotated[float, Range(0, 10**9)] = 0.0
    class_balance_power: float = 0.0
    use_cosine_schedule: bool = True
    cuda_graph: bool = False


@dataclass(frozen=True)
class MonitorConfig:
    """The calibration of the monitor.

    Attributes:
        false_alarm_rate: The ratio of clean images of new tracks that may be flagged.
        confidence_ratio: The part of that rate for the confidence test. The distance has the rest.
        centroids: Measure distances to each class's training embeddings, not to its prototype.
        anchor_count: With ``centroids``, the number of a class's embeddings of which the nearest
            counts. With 1, the distance is to their mean.
    """

    false_alarm_rate: Ratio = 0.05
    confidence_ratio: Annotated[float, Range(0, 0.9)] = 0.5
    centroids: bool = False
    anchor_count: Annotated[int, Range(1, 4096)] = 1

    def check_validation_size(self, image_count: int) -> None:
        """Raise an ``InputError`` if ``image_count`` images cannot calibrate the thresholds."""
        min_ratio = min(self.confidence_ratio, 1 - self.confidence_ratio) or 1.0
        check_calibration_size(image_count, self.false_alarm_rate, min_ratio)


@dataclass(frozen=True)
class TriggerConfig:
    """The ``min_buffer_size``, ``min_flag_rate`` and ``window_size`` of the trigger."""

    styles: Annotated[int, Range(1, 10_000)]
    flag_rate: Ratio
    window: Annotated[int, Range(1, 10**6)]


@dataclass(frozen=True)
class AugmentConfig:
    """The stylized data of a round.

    Attributes:
        copies: The number of stylized images per training image.
        prototype_share: The ratio of them whose content is a prototype.
        memory: The capacity of the replay buffer.
    """

    copies: Annotated[float, Range(0.01, 100)]
    prototype_share: Ratio
    memory: Annotated[int, Range(0, 10**6)]


@dataclass(frozen=True)
class AcceptanceConfig:
    """The largest tolerated drop of each clean validation metric."""

    accuracy: Ratio
    f1: Ratio


@dataclass(frozen=True)
class ExperimentConfig:
    """The settings of ``advstyle signs experiment``.

    Attributes:
        degradations: Transform configs by name. The first is used for the baselines.
        stream_copies: The number of degraded copies of each stream image.
        baselines: Stylizer configs by name. ``None`` fine-tunes on clean images only.
        one_shot: The ``seen`` classes, and overrides of the ``model``.
        note: A sentence for the report.
    """

    degradations: dict[str, Any] = field(default_factory=dict)
    stream_copies: Annotated[int, Range(1, 100)] = 1
    baselines: dict[str, Any] = field(default_factory=dict)
    one_shot: dict[str, Any] | None = None
    note: str | None = None


@dataclass(frozen=True)
class SignConfig:
    """A checked sign config.

    Attributes:
        settings: The same content as plain data, without the defaults. Loops and reports store it.
    """

    data: dict[str, Any]
    split: SplitConfig
    model: dict[str, Any]
    train: TrainingConfig
    monitor: MonitorConfig
    buffer: BufferConfig
    trigger: TriggerConfig
    stylizer: dict[str, Any]
    augment: AugmentConfig
    retrain: TrainingConfig
    gate: AcceptanceConfig
    experiment: ExperimentConfig
    seed: Annotated[int, Range(0, 2**31 - 1)]
    name: str
    settings: Settings = field(repr=False)

    def __post_init__(self) -> None:
        # These errors would otherwise occur at the first round, possibly days later.
        if self.trigger.styles > self.buffer.capacity:
            raise InputError(
                f"trigger.styles must be at most buffer.capacity={self.buffer.capacity}, got "
                f"{self.trigger.styles}."
            )
        for name, section in dict(train=self.train, retrain=self.retrain).items():
            try:
                OPTIMIZERS.build(dict(section.optimizer, params=[torch.zeros(1)]))
            except (KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"Invalid {name}.optimizer {section.optimizer}: {error}"
                ) from error

    @property
    def letterbox(self) -> Letterbox:
        """The model's input transform."""
        return Letterbox(self.model.get("size", 64), self.model.get("trim", 0.0))

    def build_dataset(self) -> SignDataset:
        """Build the dataset of the ``data`` section."""
        with convert_build_errors():
            return DATASETS.build(dict(self.data))


type SignConfigLike = ConfigLike | Settings | SignConfig

_REQUIRED_KEYS = [
    entry.name for entry in fields(SignConfig) if entry.name not in ("name", "settings")
]


def load_sign_config(
    source: SignConfigLike, options: Mapping[str, Any] | None = None
) -> SignConfig:
    """Read a config file or stored settings, and apply ``options`` as ``--cfg-options`` does.

    Raises:
        InputError: A setting is missing, unknown or invalid.
    """
    source = source.settings if isinstance(source, SignConfig) else source
    cfg = load_config(Config(dict(source)) if isinstance(source, dict) else source, options)
    if missing := [key for key in _REQUIRED_KEYS if key not in cfg]:
        raise InputError(
            f"{cfg.filename} is not a sign config: it has no `{missing[0]}`. Start from "
            "configs/signs/own_data.py."
        )
    if unknown := [key for key in options or {} if key.partition(".")[0] not in _REQUIRED_KEYS]:
        raise InputError(
            f"Unknown setting {unknown[0]}. The valid keys are {', '.join(_REQUIRED_KEYS)}."
        )
    settings = to_json_compatible({key: cfg.to_dict()[key] for key in _REQUIRED_KEYS})
    settings["name"] = cfg.get("name") or get_run_name(cfg.filename)
    return parse_config(SignConfig, dict(settings, settings=settings))
