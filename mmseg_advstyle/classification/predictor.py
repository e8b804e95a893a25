"""Classification of image arrays and files."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmpretrain.structures import DataSample
from torch import Tensor

from ..core.failures import record_failure
from ..core.parallel import submit_ahead
from ..core.progress import show_progress
from ..data.input_pipeline import InputPipeline, PackedImage
from ..engine.predictor import Predictor
from ..engine.wrapper import DGWrapper
from ..reports.tables import write_csv

_BATCH_SIZE = 32


class ClassificationPredictor(Predictor):
    """Sets ``pred_score`` and ``pred_label``, as the classifier's ``predict`` mode does."""

    def __init__(self, model: DGWrapper) -> None:
        super().__init__(model)
        self.uses_model_precision = model.predicts_with_autocast

    @override
    @torch.no_grad()
    def __call__(self, inputs: Tensor, data_samples: Any) -> list[DataSample]:
        return self.model(inputs, data_samples, mode="predict")


class Classifier:
    """Maps BGR uint8 images, as OpenCV reads them, to probabilities of shape (images, classes).

    An array of another dtype or shape raises an ``InputError``.

    Args:
        model: A classifier from ``load_model``.
        pipeline: The configs of the test transforms.
    """

    def __init__(self, model: DGWrapper, pipeline: Sequence[Any]) -> None:
        self.pipeline, self.model = InputPipeline(pipeline, "mmpretrain"), model
        self._predictor = ClassificationPredictor(model)

    def __call__(self, images: Iterable[np.ndarray]) -> np.ndarray:
        """Predict the probabilities for ``images``."""
        return self.predict_scores([self.pipeline(image) for image in images])

    def predict_scores(self, packed_images: Sequence[PackedImage]) -> np.ndarray:
        """Predict the probabilities for results of ``pipeline``."""
        if not packed_images:
            return np.empty((0, len(self.model.dataset_meta["classes"])))
        samples = self._predictor.predict_batch(pseudo_collate(packed_images))
        return torch.stack([sample.pred_score for sample in samples]).float().cpu().numpy()


def classify_files(
    classifier: Classifier, files: Mapping[str, Path], output_file: Path
) -> tuple[list[Path], list[str]]:
    """Write a CSV row for each of ``files``, under its key.

    Returns:
        The files that have a row, and a message for each of the others.
    """
    classes, failures = classifier.model.dataset_meta["classes"], list[str]()
    rows: list[tuple[str, str, float]] = []

    def read_image(name: str) -> PackedImage:
        return classifier.pipeline(classifier.pipeline.image_reader.read_image(files[name]))

    def read_images() -> Iterator[tuple[str, PackedImage]]:
        for name, future in submit_ahead(read_image, show_progress(files, "files"), _BATCH_SIZE):
            with record_failure(files[name], failures):
                yield name, future.result()

    def append_rows(batch: Sequence[tuple[str, PackedImage]]) -> None:
        scores = classifier.predict_scores([image for _, image in batch])
        for (name, _), row in zip(batch, scores):
            rows.append((name, classes[row.argmax()], float(row.max())))

    for batch in itertools.batched(read_images(), _BATCH_SIZE):
        with suppress(Exception):  # the loop below finds and reports the image that failed
            append_rows(batch)
            continue
        for name, image in batch:
            with record_failure(files[name], failures):
                append_rows([(name, image)])
    write_csv(output_file, [("image", "prediction", "probability"), *rows])
    return [files[name] for name, _, _ in rows], failures
