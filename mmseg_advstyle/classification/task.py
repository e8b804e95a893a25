"""The classification task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, override

import numpy as np
from mmengine.structures import BaseDataElement
from mmengine.visualization import Visualizer

from ..core.outputs import reserve_outputs
from ..data.video import VIDEO_SUFFIXES
from ..engine.protocols import get_evaluation_pipeline
from ..engine.task import InferenceOptions, InferenceResult, Task
from ..errors import InputError
from ..reports.images import generate_palette
from . import config_template
from .classifier import DGClassifier
from .data_check import ClassificationDataChecker
from .predictor import Classifier, classify_files

_PREDICTIONS_FILENAME = "predictions.csv"
_DISPLAY_SIZE = 320
"""The size to which an image is resized, so that the class names drawn on it are legible."""


class ClassificationTask(Task[DGClassifier]):
    """Image classification, on MMPretrain."""

    name = "classification"
    model_type = DGClassifier
    data_checker = ClassificationDataChecker()

    format_config = staticmethod(config_template.format_config)

    @override
    def get_default_metainfo(self, model: DGClassifier) -> dict[str, Any]:
        # A classifier without an MMPretrain head, such as timm's, has its count in the config.
        class_count = getattr(getattr(model, "head", model), "num_classes", None)
        class_count = class_count or model.cfg.model.get("num_classes", 1000)
        return dict(
            classes=list(map(str, range(class_count))), palette=generate_palette(class_count)
        )

    @override
    def run_inference(
        self,
        model: DGClassifier,
        files: Mapping[str, Path],
        source: Path,
        output_directory: Path,
        options: InferenceOptions,
    ) -> InferenceResult:
        if options.outputs is not None:
            raise InputError(f"A classifier writes only {_PREDICTIONS_FILENAME}. Remove --outputs.")
        classifier = Classifier(model, get_evaluation_pipeline(model.cfg))
        videos = {name for name in files if name.lower().endswith(VIDEO_SUFFIXES)}
        images = {name: path for name, path in files.items() if name not in videos}
        output_file = output_directory / _PREDICTIONS_FILENAME
        inputs = [*files.values(), *model.input_paths]
        with reserve_outputs(output_directory, files=[output_file.name], inputs=inputs):
            completed, failures = classify_files(classifier, images, output_file)
        for name in sorted(videos):
            failures.append(f"{files[name]} is a video. Give a classifier single frames.")
        return InferenceResult(output_file, completed, failures)

    @override
    def draw_prediction(
        self, visualizer: Visualizer, image: np.ndarray, sample: BaseDataElement, **options: Any
    ) -> None:
        visualizer.visualize_cls(image, sample, resize=_DISPLAY_SIZE, **options)


TASK = ClassificationTask()
