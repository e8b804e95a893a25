"""Aligning a model with the frames, and storing its statistics and labels for the training."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset

from ...adaptation.frame_selection import FrameManifest, compute_key
from ...core.checkpoint import write_checkpoint
from ...core.distributed import run_on_main_rank
from ...core.filesystem import compute_digest
from ...data.domains import select_evenly_spaced_indices
from ...engine.console import print_notice
from ..segmenter import Segmenter
from .alignment import Alignment, select_alignment
from .batch_norm import list_batch_norms
from .pixel_styles import compute_mean_style, read_packed_frame
from .pseudo_labels import (
    LABEL_SUFFIX,
    estimate_prototypes,
    predict_pseudo_label,
    store_pseudo_labels,
)
from .settings import AdaptationSettings, LabelSettings
from .validation import iter_source_items, score_items

_STYLE_IMAGE_COUNT = 32
_PROTOTYPE_TEST_IMAGE_COUNT, _MAX_PROTOTYPE_DROP = 24, 0.02


@dataclass(frozen=True)
class FrameLabeler:
    """Writes into ``data_directory``. Every rank must call the methods that store."""

    settings: AdaptationSettings
    manifest: FrameManifest
    data_directory: Path
    frame_paths: Sequence[Path]
    source_dataset: Dataset[Any] | None

    def _compute_label_style(self, segmenter: Segmenter) -> Tensor | None:
        """Return the channel statistics in which the teacher sees the frames, if there are any.

        Without a source they are the frames' mean, so that one set of batch-norm statistics fits
        frames of mixed lighting.
        """
        if not self.settings.labels.source_style:
            return None
        if self.source_dataset is not None:
            return compute_mean_style(iter_source_items(self.source_dataset, _STYLE_IMAGE_COUNT))
        paths = self.frame_paths
        indices = select_evenly_spaced_indices(paths, _STYLE_IMAGE_COUNT)
        return compute_mean_style(read_packed_frame(segmenter, paths[index]) for index in indices)

    def store_labels(self, teacher: Segmenter, style: Tensor | None) -> str:
        """Store the labels of ``teacher``, and return the name of their subdirectory."""
        settings = run_on_main_rank(
            lambda: select_label_settings(teacher, self.source_dataset, self.settings.labels)
        )
        if self.source_dataset is not None and settings != self.settings.labels:
            print_notice("Class prototypes are not used, since they lower the source mIoU.")
        return store_pseudo_labels(teacher, self.manifest, self.data_directory, settings, style)

    def select_alignment(self, segmenter: Segmenter, labels_itself: bool) -> Alignment:
        """Return the settings' alignment, which is tested first if the model labels itself."""
        skips_batch_norm = self.settings.methods and not list_batch_norms(segmenter.model)
        weight = 0.0 if skips_batch_norm else self.settings.batch_norm_weight
        alignment = Alignment(self._compute_label_style(segmenter), weight)
        if labels_itself:
            alignment = select_alignment(segmenter, self.frame_paths, alignment)
            print_notice(f"The model labels the frames with {alignment.describe()}.")
        return alignment

    def store_statistics(
        self, segmenter: Segmenter, checkpoint: Path, alignment: Alignment
    ) -> Path:
        """Return ``checkpoint`` with the frames' statistics, if ``alignment`` has any."""
        if not alignment.batch_norm_weight:
            return checkpoint
        key = compute_key([compute_digest(checkpoint), self.manifest.filename, alignment])
        path = self.data_directory / f"statistics-{key}.pth"

        def write_weights() -> None:
            if not path.exists():
                alignment.update_model(segmenter, self.frame_paths)
                model = segmenter.model
                write_checkpoint(
                    path, dict(state_dict=model.state_dict(), meta=model.checkpoint_meta)
                )

        run_on_main_rank(write_weights)
        return path


def select_label_settings(
    teacher: Segmenter, source: Dataset[Any] | None, settings: LabelSettings
) -> LabelSettings:
    """Return ``settings``, without prototypes unless they leave the labels of ``source`` intact.

    Feature maps are coarser than logits, so prototypes blur the outlines of an accurate model.
    """
    plain_settings = replace(settings, prototype_weight=0.0)
    if source is None or not settings.prototype_weight:
        return plain_settings
    read_items = partial(iter_source_items, source, _PROTOTYPE_TEST_IMAGE_COUNT)
    predict = partial(
        predict_pseudo_label,
        teacher,
        settings=LabelSettings(prototype_weight=settings.prototype_weight),
        prototypes=estimate_prototypes(teacher, read_items()),
    )
    plain_score = score_items(teacher, read_items())[0] or 0.0
    score = score_items(teacher, read_items(), lambda item: predict(item)[LABEL_SUFFIX])[0] or 0.0
    return settings if score >= (1 - _MAX_PROTOTYPE_DROP) * plain_score else plain_settings
