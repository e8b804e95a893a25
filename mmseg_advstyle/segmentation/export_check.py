"""Comparing an ONNX graph with MMSegmentation's own prediction, and timing it."""

import warnings
from collections.abc import Sequence
from statistics import median
from timeit import repeat

import numpy as np
import torch
from mmseg.models.segmentors import BaseSegmentor
from mmseg.structures import SegDataSample
from torch import Tensor

from ..ops.metrics import compute_accuracy, compute_confusion_matrix, compute_iou
from .graph_input import GraphInput
from .onnx_model import create_session

_MIN_CLASS_PIXELS = 256
"""Fewer pixels of a class, over all images, give no reliable IoU."""
_TIMED_RUN_COUNT = 5


class GraphChecker:
    """Runs a serialized graph and ``network`` on a loader's images, (C, H, W).

    Args:
        content: The graph.
        network: The segmentor on the CPU, with its data preprocessor.
        graph_input: The conversion of the images to the graph's input.
    """

    def __init__(self, content: bytes, network: BaseSegmentor, graph_input: GraphInput) -> None:
        self.session, self.network = create_session(content), network
        self._build_inputs = graph_input.build_inputs

    @torch.no_grad()
    def _predict(self, images: Tensor) -> list[SegDataSample]:
        metainfo = dict.fromkeys(("ori_shape", "img_shape"), tuple(images.shape[2:]))
        samples = [SegDataSample(metainfo=metainfo) for _ in images]
        with warnings.catch_warnings(action="ignore"):  # MMSegmentation's advice on input sizes
            return self.network.test_step(dict(inputs=list(images), data_samples=samples))

    def compute_logit_difference(self, batches: Sequence[Tensor]) -> float:
        """Return the largest difference between the logits, relative to the largest logit."""
        differences = []
        for images in batches:
            expected = torch.stack([sample.seg_logits.data for sample in self._predict(images)])
            logits, _ = self.session.run(None, self._build_inputs(images))
            actual = torch.from_numpy(logits)
            if self.network.out_channels == 1:  # `seg_logits` then contains probabilities
                actual = actual.sigmoid()
            difference = (actual - expected).abs().max() / expected.abs().max()
            differences.append(float(difference.nan_to_num(float("inf"))))
        return max(differences)

    def compute_agreement(self, images: Sequence[Tensor]) -> tuple[float, float]:
        """Return the fraction of pixels with equal classes, and the mean IoU of the masks."""
        class_count = self.network.num_classes
        confusion = np.zeros((class_count, class_count), np.int64)
        for image in images:
            expected = self._predict(image[None])[0].pred_sem_seg.data
            actual = torch.from_numpy(self.session.run(None, self._build_inputs(image[None]))[1])
            confusion += compute_confusion_matrix(expected, actual, class_count)[:-1].numpy()
        union = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
        is_scored = union >= min(_MIN_CLASS_PIXELS, union.max())
        mean_iou = float(compute_iou(confusion)[is_scored].mean())
        return compute_accuracy(confusion) / 100, mean_iou / 100

    def measure_latency(self, image: Tensor) -> float:
        """Return the median seconds of the graph for ``image``, after a warm-up run."""
        inputs = self._build_inputs(image[None])
        seconds = repeat(
            lambda: self.session.run(None, inputs), number=1, repeat=_TIMED_RUN_COUNT + 1
        )
        return median(seconds[1:])
