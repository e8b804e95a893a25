"""The statistics of source images, against which a monitor scores frames, and their file."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from scipy.spatial.distance import cdist

from ...core import formats
from ...core.filesystem import get_cache_directory, write_json
from ...core.parallel import submit_ahead
from ...core.progress import show_progress
from ...core.settings import collect_model_settings, to_json_compatible
from ...data.domains import select_evenly_spaced_indices
from ...data.fingerprints import compute_digest
from ...data.multi_domain import MultiDomainDataset
from ...engine.hooks.run_record import compute_data_fingerprint
from ...engine.protocols import get_evaluation_pipeline
from ...engine.source_validation import is_source_validation_held_out
from ...engine.wrapper import DGWrapper
from ...errors import InputError, WriteError
from ..segmenter import Segmenter
from .statistics import FrameStatistics, compute_frame_statistics

CALIBRATION_FILENAME = "calibration.json"
MAX_IMAGE_COUNT = 200

_DISTANCE_WEIGHT = 0.25
_MIN_DEVIATION = 1e-3


@dataclass(frozen=True)
class Calibration:
    """The statistics of source images under one model. They serve any false-alarm rate.

    Attributes:
        model_fingerprint: The result of :func:`compute_model_fingerprint`.
        is_held_out: Whether the model was not trained on the images.
        uncertainties: One value for each image, (N,).
        layouts: One row for each image, (N, D).
        min_autocorrelation: The value below which a frame is blank.
    """

    model_fingerprint: str
    is_held_out: bool
    uncertainties: np.ndarray
    layouts: np.ndarray
    min_autocorrelation: float

    @classmethod
    def from_statistics(
        cls, statistics: Sequence[FrameStatistics], model_fingerprint: str, is_held_out: bool
    ) -> Self:
        """Build the calibration of the source images with these ``statistics``."""
        uncertainties, layouts, autocorrelations = map(np.array, zip(*statistics))
        min_autocorrelation = float(np.median(autocorrelations)) / 2
        return cls(model_fingerprint, is_held_out, uncertainties, layouts, min_autocorrelation)

    @classmethod
    def read_file(cls, path: Path, model: DGWrapper) -> Self:
        """Read a file of :meth:`write_file`.

        Raises:
            InputError: The file is missing or corrupt, or it was written for another model.
        """
        # `path` can be any file of the user's, so the remedy must not be to delete it.
        remedy = f"Use the {CALIBRATION_FILENAME} of an `advstyle monitor` run with source data."
        content = replace(formats.MONITOR_CALIBRATION, remedy=remedy).read_json(path, "layouts")
        if content["model_fingerprint"] != compute_model_fingerprint(model):
            raise InputError(
                f"{path} was fitted for other weights or another test pipeline. Monitor once with "
                "this model and its source data, which writes a new calibration.json."
            )
        return cls(
            content["model_fingerprint"],
            content["is_held_out"],
            np.array(content["uncertainties"]),
            np.array(content["layouts"], np.float32),
            content["min_autocorrelation"],
        )

    def write_file(self, path: Path) -> None:
        """Write the calibration as JSON."""
        arrays = dict(uncertainties=self.uncertainties.tolist(), layouts=self.layouts.tolist())
        write_json(path, formats.MONITOR_CALIBRATION.add_version(**asdict(self) | arrays))

    def compute_distance(self, layout: np.ndarray) -> float:
        """Compute the distance of ``layout`` to the nearest source image's."""
        return float(cdist(layout[None], self.layouts).min())

    def compute_scores(self, values: np.ndarray) -> np.ndarray:
        """Standardize ``values``, (..., 2), of uncertainty and distance, and sum them."""
        source = self._source_values
        deviations = source.std(0).clip(min=_MIN_DEVIATION)
        return ((values - np.median(source, 0)) / deviations) @ [1, _DISTANCE_WEIGHT]

    def compute_source_scores(self) -> np.ndarray:
        """Compute the score of each source image, (N,), as if it were a new frame."""
        return self.compute_scores(self._source_values)

    @cached_property
    def _source_values(self) -> np.ndarray:
        distances = cdist(self.layouts, self.layouts)
        np.fill_diagonal(distances, 1)  # the largest distance, so that no image matches itself
        return np.stack([self.uncertainties, distances.min(1)], 1)


def compute_model_fingerprint(model: DGWrapper) -> str:
    """Return a checksum of the weights and of the settings that change predictions."""
    settings = collect_model_settings(model.cfg)
    test_settings = {key: settings[key] for key in settings if key.startswith("model.test_cfg")}
    pipeline = to_json_compatible(get_evaluation_pipeline(model.cfg))
    checksum = zlib.crc32(repr([pipeline, test_settings]).encode())
    for tensor in model.state_dict().values():
        checksum = zlib.crc32(tensor.cpu().flatten().view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


def fit_calibration(segmenter: Segmenter, dataset: MultiDomainDataset) -> Calibration:
    """Calibrate on evenly spaced images of ``dataset``, or read the cached result."""
    model = segmenter.model
    fingerprint = compute_model_fingerprint(model)
    is_held_out = is_source_validation_held_out(model.cfg)
    settings = formats.MONITOR_CALIBRATION.version, is_held_out, collect_model_settings(model.cfg)
    key = compute_digest(repr([fingerprint, settings, compute_data_fingerprint(dataset)]).encode())
    path = get_cache_directory() / f"monitor-{key.hex()}.json"
    with suppress(InputError):
        return Calibration.read_file(path, model)

    indices, statistics = select_evenly_spaced_indices(dataset, MAX_IMAGE_COUNT), []
    futures = submit_ahead(dataset.__getitem__, indices)
    for _, future in show_progress(futures, "calibrating", len(indices)):
        packed = future.result()
        (logits,) = segmenter.predict_logits([packed])
        statistics.append(compute_frame_statistics(packed["inputs"], logits))
    calibration = Calibration.from_statistics(statistics, fingerprint, is_held_out)
    with suppress(WriteError):  # without a writable cache, the next run calibrates again
        calibration.write_file(path)
    return calibration
