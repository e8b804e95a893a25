"""The stages of one adaptation, from selecting frames to the acceptance test."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.dist import barrier

from ..adaptation.frame_selection import FrameManifest, select_frames
from ..core.checkpoint import read_checkpoint, write_checkpoint
from ..core.config import ConfigLike
from ..core.distributed import is_shared_directory, run_on_main_rank
from ..core.filesystem import write_text
from ..core.outputs import archive_paths, check_no_overlap, create_output_directory
from ..core.run_record import get_run_name
from ..data.class_names import are_same_classes
from ..data.fingerprints import compute_sample_digests
from ..data.multi_domain import MultiDomainDataset
from ..engine.console import print_notice
from ..engine.sample_batches import build_source_dataset
from ..engine.source_validation import (
    build_source_validation_dataset,
    is_source_validation_held_out,
)
from ..engine.work_dir import (
    LAST_CHECKPOINT_FILENAME,
    archive_previous_run,
    check_work_directory,
    list_checkpoints,
    save_training_config,
)
from ..errors import InputError
from ..reports.adaptation import describe_adaptation
from ..reports.schema import REPORT_FILENAME, read_report
from ..segmentation.adaptation.acceptance import SegmentationCriterion
from ..segmentation.adaptation.frame_dataset import FrameDataset
from ..segmentation.adaptation.frame_labeler import FrameLabeler
from ..segmentation.adaptation.pixel_styles import read_packed_frame
from ..segmentation.adaptation.recipes import build_teacher_config
from ..segmentation.adaptation.settings import AdaptationSettings
from ..segmentation.adaptation.training_config import configure_adaptation, replace_source
from ..segmentation.adaptation.validation import validate_on_pseudo_labels, validate_segmenter
from ..segmentation.segmenter import Segmenter
from ..segmentation.segmentor import DGSegmentor
from .evaluation import run_test_loop
from .loading import load_model
from .outputs import check_outside_data
from .training import train

DATA_DIRECTORY = "adaptation_data"


@dataclass(frozen=True)
class AdaptationResult:
    """The outcome of :func:`adapt`.

    Attributes:
        violations: A sentence for each reason to reject the adapted model.
        config: The config of the model to use: the adapted one, or after a rejection the original.
        checkpoint: That model's checkpoint.
        validation: The adapted model's ``source_mIoU``, if there is source data, and the fraction
            of the frames' pixels in each predicted class, as ``frame_classes``.
        original_validation: The same for the original model.
        description: Sentences on the frames, the teacher and the source mIoU, as in the report.
    """

    violations: list[str]
    config: Path
    checkpoint: Path
    validation: dict[str, Any]
    original_validation: dict[str, Any]
    description: Sequence[str] = ()

    @property
    def accepted(self) -> bool:
        """Whether the adapted model passed the acceptance test."""
        return not self.violations


@dataclass
class AdaptationJob:
    """The stages of :func:`adapt`. Every rank runs each of them."""

    cfg: Config
    checkpoint: Path
    sources: list[str | Path]
    recipe: str
    settings: AdaptationSettings
    source_free: bool
    resume: bool
    manifest: FrameManifest = field(init=False)
    source_dataset: MultiDomainDataset | None = field(init=False)

    @property
    def directory(self) -> Path:
        """The work directory."""
        return Path(self.cfg.work_dir)

    @property
    def data_directory(self) -> Path:
        """The directory of the frames' manifest, extracted frames and labels."""
        return self.directory / DATA_DIRECTORY

    @property
    def frame_paths(self) -> list[Path]:
        """The file of each selected frame."""
        return [self.data_directory / frame.path for frame in self.manifest.frames]

    def check_paths(self) -> None:
        """Raise an ``InputError`` if the outputs would replace or join an input."""
        if not self.sources:
            raise InputError("Give at least one image, video or directory as the frames.")
        if self.checkpoint.resolve().parent == self.directory.resolve():
            raise InputError(
                f"{self.checkpoint} is in the work directory, whose run adaptation would replace. "
                "Give another --work-dir."
            )
        check_no_overlap([self.data_directory], self.sources)
        check_outside_data(self.cfg, self.directory)

    def run(
        self, teacher: tuple[ConfigLike, str | Path] | None, validate: bool
    ) -> AdaptationResult:
        """Run all stages in the locked work directory; see :func:`adapt` for the arguments."""
        original = self._load_segmenter(self.cfg, self.checkpoint)
        metainfo = original.model.dataset_meta
        classes = metainfo["classes"]
        teacher_segmenter = teacher and self._load_segmenter(*teacher, classes)
        self.source_dataset = None if self.source_free else self._build_source_dataset()
        self._select_frames(original)
        scores_before = self._evaluate_original() if validate else {}
        before = self._validate(original)
        criterion = SegmentationCriterion(self.settings.acceptance)

        frame_scale = self._compute_frame_scale(original)
        labels_itself = not teacher and self.settings.teacher == "self"
        labeler = FrameLabeler(
            self.settings, self.manifest, self.data_directory, self.frame_paths, self.source_dataset
        )
        alignment = run_on_main_rank(partial(labeler.select_alignment, original, labels_itself))
        initial_weights = labeler.store_statistics(original, self.checkpoint, alignment)
        references = [before]
        if not teacher and self.settings.teacher == "dinov2":
            teacher_segmenter = self._train_teacher(len(classes))
        if teacher_segmenter:
            validation = self._validate(teacher_segmenter)
            if violations := criterion.find_teacher_violations(validation, before):
                return self._build_rejection(violations, validation, before)
            # A confused model scatters its classes, so the teacher's are the better reference.
            references.append(dict(frame_classes=validation["frame_classes"]))
        elif labels_itself:
            teacher_segmenter = self._load_segmenter(self.cfg, initial_weights)
        outcome: dict[str, Any] = dict(scores_before=scores_before, teacher=None)
        frames = dict(data_root=str(self.data_directory), manifest=self.manifest.filename)
        if teacher_segmenter:
            frames["pseudo_labels"] = labeler.store_labels(teacher_segmenter, alignment.style)
            path = teacher_segmenter.model.input_paths[0]
            outcome["teacher"] = str(self.checkpoint if labels_itself else path)
            outcome["teacher_name"] = get_run_name(teacher_segmenter.model.cfg.filename)
        earlier_digests = original.model.checkpoint_meta.get("advstyle", {}).get("frame_digests")
        del original, teacher_segmenter  # training needs the device's memory

        cfg = self._train_student(initial_weights, frames, frame_scale, metainfo)
        checkpoint = run_on_main_rank(lambda: list_checkpoints(self.directory)[-1])
        adapted = self._load_segmenter(cfg, checkpoint)
        after = self._validate(adapted)
        violations = criterion.find_violations(after, references)
        if self.source_free and "pseudo_labels" in frames:
            violations += self._find_label_violations(criterion, adapted, frames)
        del adapted  # the evaluation loads its own model
        outcome.update(validation=dict(before=before, after=after), violations=violations)
        record = run_on_main_rank(
            lambda: self._store_record(checkpoint, outcome, earlier_digests or "")
        )
        if validate:
            run_test_loop(copy.deepcopy(cfg), checkpoint, ends_training=True)
        if violations:
            run_on_main_rank(self._archive_rejected_checkpoints)
            return self._build_rejection(violations, after, before)
        saved_config = self.directory / Path(cfg.filename or "").name
        return AdaptationResult(
            [], saved_config, checkpoint, after, before, describe_adaptation(record)
        )

    def _build_rejection(
        self, violations: list[str], after: dict[str, Any], before: dict[str, Any]
    ) -> AdaptationResult:
        config = Path(self.cfg.filename or "")
        return AdaptationResult(violations, config, self.checkpoint, after, before)

    def _compute_frame_scale(self, segmenter: Segmenter) -> float:
        """Return the factor by which the test pipeline enlarges frames more than source images."""
        if self.source_dataset is None:
            return 1.0
        frame = read_packed_frame(segmenter, self.frame_paths[0])
        frame_scale, source_scale = (
            item["data_samples"].get("scale_factor", (1.0,))[0]
            for item in (frame, self.source_dataset[0])
        )
        return float(frame_scale / source_scale)

    def _load_segmenter(
        self, config: ConfigLike, checkpoint: str | Path, classes: Sequence[str] | None = None
    ) -> Segmenter:
        model = load_model(config, checkpoint)
        if not isinstance(model, DGSegmentor):
            raise InputError(f"{checkpoint} is a classifier. Only segmentors can be adapted.")
        if classes and not are_same_classes(model.dataset_meta["classes"], classes):
            raise InputError(
                f"The teacher {checkpoint} has the classes {model.dataset_meta['classes']}, but "
                f"the model has {list(classes)}. Train the teacher on the same classes."
            )
        return Segmenter(model)

    def _build_source_dataset(self) -> MultiDomainDataset:
        try:
            build_source_dataset(self.cfg, training=True)
            return build_source_validation_dataset(self.cfg)
        except InputError as error:
            raise InputError(
                f"Adaptation trains and validates on the config's source data too. {error}\n"
                "To adapt without it, add --source-free. That gains less, and cannot detect a "
                "loss of accuracy on the source."
            ) from error

    def _select_frames(self, segmenter: Segmenter) -> None:
        def write_manifest() -> FrameManifest:
            check_work_directory(self.directory)
            create_output_directory(self.data_directory)
            reader, max_count = segmenter.pipeline.image_reader, self.settings.max_frames
            return select_frames(self.sources, self.data_directory, reader, max_count)

        self.manifest = run_on_main_rank(write_manifest)
        if not is_shared_directory(self.data_directory):
            raise InputError(
                f"The machines do not share {self.directory}, which holds the frames' labels. "
                "Give a shared --work-dir, or adapt on one machine."
            )
        for failure in self.manifest.failures:
            print_notice(f"warning: {failure}")

    def _evaluate_original(self) -> dict[str, Any]:
        """Return each target's score and data fingerprint."""
        cfg = copy.deepcopy(self.cfg)
        cfg.work_dir = str(self.directory / "before")
        print_notice("Evaluating the original model.")
        run_test_loop(cfg, self.checkpoint)
        barrier()
        if not Path(cfg.work_dir, REPORT_FILENAME).exists():  # a stock config may write none
            return {}
        report = read_report(cfg.work_dir)
        return {
            name: dict(
                score=report["scores"][f"{name}/{report['metric']}"],
                data_fingerprint=target.get("data_fingerprint"),
            )
            for name, target in report["targets"].items()
        }

    def _validate(self, segmenter: Segmenter) -> dict[str, Any]:
        return run_on_main_rank(
            lambda: validate_segmenter(segmenter, self.source_dataset, self.frame_paths)
        )

    def _find_label_violations(
        self, criterion: SegmentationCriterion, adapted: Segmenter, frames: Mapping[str, Any]
    ) -> list[str]:
        """Compare the original's and the adapted model's fit to the stored labels of ``frames``."""
        dataset = FrameDataset(**frames)
        before, after = (
            run_on_main_rank(partial(validate_on_pseudo_labels, segmenter, dataset))
            for segmenter in (self._load_segmenter(self.cfg, self.checkpoint), adapted)
        )
        print_notice(
            f"The mIoU against the frames' pseudo-labels went from {before['label_mIoU']:.1f} to "
            f"{after['label_mIoU']:.1f}."
        )
        return criterion.find_score_drops(after, [before])

    def _train_teacher(self, class_count: int) -> Segmenter:
        cfg, directory = build_teacher_config(self.cfg, class_count), self.directory / "teacher"
        print_notice(
            f"No --teacher was given, so DINOv2 is trained on the source first, in {directory}. "
            "--recipe self_distillation needs no second model."
        )
        self._train(cfg, directory)
        return self._load_segmenter(cfg, run_on_main_rank(lambda: list_checkpoints(directory)[-1]))

    def _train_student(
        self,
        initial_weights: Path,
        frames: Mapping[str, Any],
        frame_scale: float,
        metainfo: Mapping[str, Any],
    ) -> Config:
        """Write the adapted checkpoint into the work directory, and return its config."""
        cfg = copy.deepcopy(self.cfg)
        cfg.load_from = str(initial_weights)
        if not self.settings.methods:
            run_on_main_rank(lambda: self._store_untrained_run(cfg))
            return cfg
        if self.source_free:
            replace_source(cfg, dict(frames, metainfo=metainfo))
        configure_adaptation(cfg, self.settings, frames, frame_scale)
        self._train(cfg, self.directory)
        return cfg

    def _train(self, cfg: Config, directory: Path) -> None:
        train(cfg, work_dir=directory, validate=False, resume=self.resume, launcher=cfg.launcher)

    def _store_untrained_run(self, cfg: Config) -> None:
        timestamp, path = time.strftime("%Y%m%d_%H%M%S"), self.directory / "iter_0.pth"
        archive_previous_run(self.directory, timestamp)
        write_checkpoint(path, read_checkpoint(cfg.load_from))
        write_text(self.directory / LAST_CHECKPOINT_FILENAME, str(path.absolute()))
        save_training_config(cfg, self.directory, timestamp)

    def _store_record(
        self, checkpoint: Path, outcome: Mapping[str, Any], earlier_digests: str
    ) -> dict[str, Any]:
        """Add the record of this adaptation to ``checkpoint`` for its reports, and return it."""
        content, manifest = read_checkpoint(checkpoint), self.manifest
        record = dict(
            recipe=self.recipe,
            methods=[method["type"] for method in self.settings.methods],
            original=str(self.checkpoint),
            source_free=self.source_free,
            is_source_held_out=is_source_validation_held_out(self.cfg),
            frames=dict(
                manifest.counts,
                sources=list(map(str, self.sources)),
                names=[frame.name for frame in manifest.frames],
                failures=manifest.failures,
            ),
            **outcome,
        )
        dataset = FrameDataset(self.data_directory, manifest.filename)
        digests = b"".join(item.image for item in compute_sample_digests(dataset))
        metadata = content["meta"].setdefault("advstyle", {})
        metadata.update(adaptation=record, frame_digests=earlier_digests + digests.hex())
        write_checkpoint(checkpoint, content)
        return record

    def _archive_rejected_checkpoints(self) -> None:
        (self.directory / LAST_CHECKPOINT_FILENAME).unlink(missing_ok=True)
        archive_paths(self.directory, list_checkpoints(self.directory), "rejected")
