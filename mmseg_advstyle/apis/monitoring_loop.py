"""The adaptation loop of a segmentor, whose rounds are calls of :func:`adapt`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, override

import numpy as np
import torch
from mmengine.config import Config

from ..adaptation import (
    AdaptationLoop,
    AdaptationStrategy,
    BufferConfig,
    Candidate,
    MaxMetricDrop,
    RoundContext,
    RoundRecord,
    RoundStore,
    Trigger,
)
from ..adaptation.config import Range, Ratio, parse_config
from ..core.config import ConfigLike
from ..core.filesystem import atomic_write
from ..data.images import ImageReader
from ..engine.console import print_notice
from ..engine.protocols import get_evaluation_pipeline
from ..engine.source_validation import build_source_validation_dataset
from ..engine.work_dir import list_checkpoints
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from ..segmentation.adaptation.recipes import resolve_recipe
from ..segmentation.adaptation.validation import validate_on_source_images
from ..segmentation.monitoring.calibration import CALIBRATION_FILENAME, compute_model_fingerprint
from ..segmentation.monitoring.monitor import FramePrediction, SegmentationMonitor
from .adaptation import adapt
from .loading import load_model

_METRIC = "source_mIoU"
_REPLAYED_ROUND_COUNT = 3
_TEACHER_DIRECTORY = "teacher"


@dataclass(frozen=True)
class LoopSettings:
    """The config's ``monitor`` section.

    Attributes:
        min_frames: The number of buffered frames that a round requires.
        min_flag_rate: The flagged fraction of the last ``window`` frames that a round requires.
        capacity: The largest number of buffered frames.
        similarity: The correlation with a buffered frame above which a frame is not buffered.
    """

    min_frames: Annotated[int, Range(1, 10_000)] = 100
    min_flag_rate: Ratio = 0.3
    window: Annotated[int, Range(1, 10**6)] = 500
    capacity: Annotated[int, Range(1, 10_000)] = 512
    similarity: Ratio = 0.995

    def __post_init__(self) -> None:
        if self.min_frames > self.capacity:
            raise InputError(
                f"monitor.min_frames must be at most monitor.capacity={self.capacity}, got "
                f"{self.min_frames}."
            )


@dataclass(frozen=True)
class _SegmentationStrategy(AdaptationStrategy[SegmentationMonitor]):
    """Stores ``model.*`` and its calibration in each round. All rounds share the config."""

    cfg: Config
    device: str
    store: RoundStore
    false_alarm_rate: float
    teacher: tuple[ConfigLike, str | Path] | None
    recipe: str
    trains_teacher: bool

    @override
    def load_monitor(self, round_directory: Path) -> SegmentationMonitor:
        return self._build_monitor(round_directory, round_directory / CALIBRATION_FILENAME)

    @override
    def train_candidate(self, context: RoundContext[SegmentationMonitor]) -> Candidate:
        directory = context.output_directory
        teacher = self._find_trained_teacher() if self.trains_teacher else self.teacher
        result = adapt(
            self.cfg,
            _find_checkpoint(context.parent_directory),
            [context.buffer.directory, *self._list_earlier_buffers()],
            teacher=teacher,
            recipe=self.recipe,
            work_dir=directory / "adaptation",
            validate=False,
            seed=context.seed,
        )
        if self.trains_teacher and not teacher:
            trained_teacher = directory / "adaptation" / _TEACHER_DIRECTORY
            trained_teacher.rename(self.store.directory / _TEACHER_DIRECTORY)

        def save_monitor() -> None:
            result.checkpoint.replace(directory / "model.pth")
            calibration = self._build_monitor(directory, None).calibration
            calibration.write_file(directory / CALIBRATION_FILENAME)

        details = dict(frames=len(context.buffer), checkpoint="model.pth")
        return Candidate(result.validation, save_monitor, details, result.violations)

    def _build_monitor(self, directory: Path, calibration: Path | None) -> SegmentationMonitor:
        model = load_model(self.cfg, _find_checkpoint(directory), device=self.device)
        return SegmentationMonitor.from_model(model, self.false_alarm_rate, calibration)

    def _find_trained_teacher(self) -> tuple[Path, Path] | None:
        """Return the teacher that an earlier round trained on the source, if there is one."""
        directory = self.store.directory / _TEACHER_DIRECTORY
        if not directory.is_dir():
            return None
        return next(directory.glob("*.py")), list_checkpoints(directory)[-1]

    def _list_earlier_buffers(self) -> list[Path]:
        """List the frames that the current model last learned, so that it does not forget them."""
        directories, record = [], self.store.rounds[self.store.current_index]
        while record.parent is not None:
            directories.append(self.store.get_buffer_directory(record.index))
            record = self.store.rounds[record.parent]
        return [path for path in directories if path.is_dir()][:_REPLAYED_ROUND_COUNT]


class SegmentationLoop(AdaptationLoop[SegmentationMonitor, FramePrediction]):
    """Opens the loop of ``model`` in ``directory``, or creates it with ``model`` as round 0.

    Raises:
        InputError: A setting is invalid, or the loop was created for another model.
    """

    def __init__(
        self,
        model: DGWrapper,
        directory: Path,
        false_alarm_rate: float,
        teacher: tuple[ConfigLike, str | Path] | None,
        recipe: str | None,
    ) -> None:
        cfg = model.cfg
        settings = parse_config(LoopSettings, cfg.get("monitor", {}), "monitor")
        color_type = ImageReader.from_pipeline(get_evaluation_pipeline(cfg)).color_type
        if color_type not in ("color", "grayscale"):
            raise InputError(
                f"--adapt buffers 8-bit frames, but the config reads color_type={color_type!r}. "
                "Run `advstyle adapt` on the frames instead."
            )
        # Errors in these would otherwise occur at the first round, possibly days later.
        recipe, adaptation = resolve_recipe(
            cfg, recipe, has_teacher=bool(teacher), source_free=False
        )
        trains_teacher = not teacher and adaptation.teacher == "dinov2"
        if teacher:
            load_model(*teacher, device="cpu")

        store = _open_store(model, directory, false_alarm_rate)
        device = str(model.data_preprocessor.device)
        # `adapt` compares with the current model. This keeps small drops from accumulating.
        max_drop = adaptation.acceptance.max_source_drop * store.rounds[0].validation[_METRIC]
        super().__init__(
            store,
            _SegmentationStrategy(
                cfg, device, store, false_alarm_rate, teacher, recipe, trains_teacher
            ),
            Trigger(settings.min_frames, settings.min_flag_rate, settings.window),
            [MaxMetricDrop({_METRIC: max_drop}, split_name="The")],
            BufferConfig(settings.capacity, settings.similarity),
            cfg.get("randomness", {}).get("seed") or 0,
        )

    def add_frame(self, pixels: np.ndarray, is_flagged: bool) -> RoundRecord | None:
        """Observe a BGR or grayscale frame, and run a round if one is due."""
        image = torch.from_numpy(np.atleast_3d(pixels)).permute(2, 0, 1).flip(0)
        self.add_observations([image.expand(3, -1, -1)], [is_flagged])
        if not self.is_adaptation_due():
            return None
        print_notice(f"Adapting to {len(self.buffer)} flagged frames.")
        return self.run_round()


def _open_store(model: DGWrapper, directory: Path, false_alarm_rate: float) -> RoundStore:
    settings = dict(model_fingerprint=compute_model_fingerprint(model))
    if RoundStore(directory).state_path.exists():
        store = RoundStore.read_directory(directory)
        if store.settings != settings:
            raise InputError(
                f"The loop in {directory} began with other weights or another test pipeline. To "
                "continue it, give the config and the checkpoint of round 0. Otherwise choose "
                "another --out."
            )
        return store
    monitor = SegmentationMonitor.from_model(model, false_alarm_rate)
    dataset = build_source_validation_dataset(model.cfg)
    validation = validate_on_source_images(monitor.segmenter, dataset)
    checkpoint = model.input_paths[0]
    with RoundStore.create_directory(directory, settings) as store:
        path = store.pending_directory / f"model{checkpoint.suffix or '.pth'}"
        with checkpoint.open("rb") as source, atomic_write(path) as file:
            shutil.copyfileobj(source, file)
        monitor.calibration.write_file(store.pending_directory / CALIBRATION_FILENAME)
        store.commit_round("original", validation, [], details=dict(checkpoint=path.name))
    return store


def _find_checkpoint(round_directory: Path) -> Path:
    return min(round_directory.glob("model.*"), default=round_directory / "model.pth")
