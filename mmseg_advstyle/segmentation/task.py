"""The segmentation task."""

from typing import Any, override

import cv2
import numpy as np
from mmengine.structures import BaseDataElement
from mmengine.visualization import Visualizer

from ..engine.task import Task
from ..reports.images import generate_palette
from . import config_template, export, inference
from .data_check import SegmentationDataChecker
from .datasets.cityscapes_classes import CLASSES, PALETTE
from .segmentor import DGSegmentor


class SegmentationTask(Task[DGSegmentor]):
    """Semantic segmentation, on MMSegmentation."""

    name = "segmentation"
    model_type = DGSegmentor
    data_checker = SegmentationDataChecker()
    tta_scales = (0.75, 1.0, 1.25)

    format_config = staticmethod(config_template.format_config)
    run_inference = staticmethod(inference.segment_files)
    build_export_network = staticmethod(export.build_export_network)
    convert_to_onnx = staticmethod(export.convert_to_onnx)

    @override
    def get_default_metainfo(self, model: DGSegmentor) -> dict[str, Any]:
        class_count = model.num_classes
        if class_count == len(CLASSES):
            return dict(classes=CLASSES, palette=PALETTE)
        return dict(
            classes=list(map(str, range(class_count))), palette=generate_palette(class_count)
        )

    @override
    def draw_prediction(
        self, visualizer: Visualizer, image: np.ndarray, sample: BaseDataElement, **options: Any
    ) -> None:
        image = cv2.resize(image, sample.pred_sem_seg.shape[::-1])
        visualizer.add_datasample(image=image, data_sample=sample, **options)


TASK = SegmentationTask()
