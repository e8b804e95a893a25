"""Prediction of class indices without allocating full-resolution logits."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, override

import torch
import torch.nn.functional as F
from mmengine.structures import BaseDataElement, PixelData
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.segmentors import BaseSegmentor, EncoderDecoder
from mmseg.structures import SegDataSample
from torch import Tensor

from ..core.device import autocast
from ..engine.predictor import Predictor, split_by_image_shape
from ..engine.wrapper import DGWrapper
from ..ops.geometry import resize_labels
from ..ops.upsampling import compute_upsampled_argmax, compute_upsampled_probability
from .fusion import build_inference_network
from .preprocessor import PLAIN_PREPROCESSOR_TYPES

MAX_WHOLE_PIXELS = 4096**2
"""The pixel count of the largest image that ``infer`` predicts in one pass."""

# Higher, since benchmarks such as Mapillary score whole images of more than 20 megapixels.
_MAX_EVALUATED_WHOLE_PIXELS = 6144**2
# Both are multiples of a stride of 32 and of a patch size of 14.
_TILE_SIZE, _TILE_MARGIN = 1568, 224
_TILE_LOGIT_STRIDE = 4

# Maps normalized images and their data samples to one tensor, (K, h, w), for each image.
type _MapFunction = Callable[[Tensor, list[SegDataSample]], Iterable[Tensor]]


def has_plain_logits(segmentor: BaseSegmentor) -> bool:
    """Return whether the segmentor's logits are its head's output, upsampled bilinearly."""
    return type(segmentor).encode_decode is EncoderDecoder.encode_decode and all(
        getattr(type(segmentor.decode_head), name) is getattr(BaseDecodeHead, name)
        for name in ("predict", "predict_by_feat")
    )


class SegmentationPredictor(Predictor):
    """Sets ``pred_sem_seg`` like ``model.predict``, but may omit ``seg_logits``.

    Args:
        model: A ``DGSegmentor`` in eval mode.
        max_whole_pixels: A larger image of a loader's batch is predicted in overlapping tiles.

    Attributes:
        has_head_logits: Whether a prediction is the head's upsampled output for the whole image.
    """

    def __init__(
        self, model: DGWrapper, max_whole_pixels: int = _MAX_EVALUATED_WHOLE_PIXELS
    ) -> None:
        super().__init__(model)
        self.max_whole_pixels = max_whole_pixels
        self.network = build_inference_network(model)
        self._has_stock_predict = type(self.network).predict is EncoderDecoder.predict
        self.has_head_logits = (
            self._has_stock_predict
            and has_plain_logits(self.network)
            and (self.network.test_cfg or {}).get("mode", "whole") == "whole"
        )

    @override
    @torch.no_grad()
    def __call__(self, inputs: Tensor, data_samples: list[SegDataSample]) -> list[SegDataSample]:
        if not self._has_stock_predict:
            with autocast(self.model.precision, inputs.device):
                inputs = inputs.contiguous(memory_format=self.model.layout)
                return self.network.predict(inputs, data_samples)
        for sample, logits in zip(data_samples, self._compute_logits(inputs, data_samples)):
            sample.pred_sem_seg = PixelData(data=self._compute_classes(logits, sample.ori_shape))
        return data_samples

    @torch.no_grad()
    def predict_logits(self, batch: Mapping[str, Any]) -> list[Tensor]:
        """Predict float32 logits, (classes, h, w), for each image of a loader's batch.

        They cover the original image, without the pipeline's padding and flip. Their resolution is
        the head's. It is the network input's for a sliding window or a resized or padded image, and
        a quarter of that in tiles. A one-channel head's logit ``z`` becomes ``(0, z)``.
        """
        return self._map_batch(batch, self._compute_logits, _TILE_LOGIT_STRIDE)

    @torch.no_grad()
    def predict_confidence(self, batch: Mapping[str, Any]) -> list[Tensor]:
        """Predict the class indices and their probabilities times 255, as int32 (2, H, W)."""

        def predict(inputs: Tensor, samples: list[SegDataSample]) -> Iterator[Tensor]:
            for sample, logits in zip(samples, self._compute_logits(inputs, samples)):
                classes = self._compute_classes(logits, sample.ori_shape)
                probability = compute_upsampled_probability(
                    logits[None], classes, self.network.align_corners
                )
                yield torch.cat([classes.int(), probability.mul_(255).round_().int()])

        return self._map_batch(batch, predict)

    def _compute_logits(self, inputs: Tensor, samples: list[SegDataSample]) -> list[Tensor]:
        is_original_geometry = all(
            tuple(sample.ori_shape) == inputs.shape[2:]
            and not sample.get("flip")
            and not any(_get_padding(sample))
            for sample in samples
        )
        inputs = inputs.contiguous(memory_format=self.model.layout)
        is_binary = self.network.out_channels == 1
        with autocast(self.model.precision, inputs.device):
            if not self._has_stock_predict:
                outputs = [s.seg_logits.data.float() for s in self.network.predict(inputs, samples)]
                outputs = [output.logit(1e-7) if is_binary else output for output in outputs]
            elif self.has_head_logits and is_original_geometry:
                outputs = list(self.network(inputs, mode="tensor"))
            else:
                logits = self.network.inference(inputs, [sample.metainfo for sample in samples])
                outputs = list(map(_undo_flip, map(_remove_padding, logits, samples), samples))
        return [(F.pad(x, (0, 0, 0, 0, 1, 0)) if is_binary else x).float() for x in outputs]

    def _compute_classes(self, logits: Tensor, size: Sequence[int]) -> Tensor:
        """Compute the class indices, (1, H, W), of one image's logits."""
        align_corners = self.network.align_corners
        if self.network.out_channels > 1:
            return compute_upsampled_argmax(logits[None], size, align_corners)
        logits = F.interpolate(logits[None, 1:], tuple(size), None, "bilinear", align_corners)
        return (logits[0].sigmoid() > self.network.decode_head.threshold).long()

    @override
    def _predict_uniform_batch(self, batch: dict[str, Any]) -> list[SegDataSample]:
        images, samples = self._upload_batch(batch)
        if not self._needs_tiles(images, samples):
            return self(*self._preprocess(images, samples))
        dtype = torch.uint8 if self.model.num_classes <= 256 else torch.int32

        def predict(inputs: Tensor, tile_samples: list[SegDataSample]) -> list[Tensor]:
            return [sample.pred_sem_seg.data.to(dtype) for sample in self(inputs, tile_samples)]

        for image, sample in zip(images, samples):
            sample.pred_sem_seg = PixelData(data=self._predict_in_tiles(predict, image, sample))
        return samples

    def _map_batch(
        self, batch: Mapping[str, Any], predict: _MapFunction, tile_stride: int = 1
    ) -> list[Tensor]:
        maps: list[Tensor] = []
        for images, samples in map(self._upload_batch, split_by_image_shape(batch)):
            if self._needs_tiles(images, samples):
                maps += (
                    self._predict_in_tiles(predict, image, sample, tile_stride)
                    for image, sample in zip(images, samples)
                )
            else:
                maps += predict(*self._preprocess(images, samples))
        return maps

    def _upload_batch(self, batch: Mapping[str, Any]) -> tuple[list[Tensor], list[SegDataSample]]:
        device = self.model.data_preprocessor.device
        images, samples = (
            [_copy_to_device(value, device) for value in batch[key]]
            for key in ("inputs", "data_samples")
        )
        return images, samples

    def _needs_tiles(self, images: list[Tensor], samples: list[SegDataSample]) -> bool:
        sizes = [images[0].shape[1:], *(sample.ori_shape for sample in samples)]
        return max(map(math.prod, sizes)) > self.max_whole_pixels

    def _preprocess(
        self, images: list[Tensor], samples: list[SegDataSample]
    ) -> tuple[Tensor, list[SegDataSample]]:
        preprocessor = self.model.data_preprocessor
        if type(preprocessor) not in PLAIN_PREPROCESSOR_TYPES or preprocessor.test_cfg:
            batch = preprocessor(dict(inputs=images, data_samples=samples), False)
            return batch["inputs"], batch["data_samples"]
        # The preprocessor would upload an index for its channel swap, and wait for the GPU.
        return self.model.normalization.normalize_bgr(torch.stack(images)), samples

    def _predict_in_tiles(
        self, predict: _MapFunction, image: Tensor, sample: SegDataSample, stride: int = 1
    ) -> Tensor:
        """Join the tiles' maps, at ``1 / stride`` of the input's size or else the original size."""
        result = None
        for rows, columns in itertools.product(*map(_iter_tile_ranges, image.shape[1:])):
            tile = image[:, rows[0], columns[0]]
            size = tuple(tile.shape[1:])
            tile_sample = SegDataSample(metainfo=dict(ori_shape=size, img_shape=size))
            (output,) = predict(*self._preprocess([tile], [tile_sample]))
            if stride > 1:
                strided_size = [math.ceil(length / stride) for length in size]
                output = F.interpolate(
                    output[None], strided_size, None, "bilinear", self.network.align_corners
                )[0]
            if result is None:
                result = output.new_empty(
                    len(output), *(math.ceil(length / stride) for length in image.shape[1:])
                )
            (outer_rows, inner_rows), (outer_columns, inner_columns) = (
                [slice(part.start // stride, part.stop // stride) for part in ranges]
                for ranges in (rows, columns)
            )
            interior = slice(None), inner_rows, inner_columns
            result[:, outer_rows, outer_columns][interior] = output[interior]
        assert result is not None
        result = _undo_flip(result, sample)
        # The pipeline may have resized the image. The indices are resized back, not the logits.
        return result if stride > 1 else resize_labels(result, sample.ori_shape, False)


def _get_padding(sample: SegDataSample) -> Sequence[int]:
    """Return the left, right, top and bottom padding of the network's input."""
    return sample.get("img_padding_size") or sample.get("padding_size") or (0, 0, 0, 0)


def _remove_padding(logits: Tensor, sample: SegDataSample) -> Tensor:
    left, right, top, bottom = _get_padding(sample)
    return logits[:, top : logits.shape[1] - bottom, left : logits.shape[2] - right]


def _undo_flip(maps: Tensor, sample: SegDataSample) -> Tensor:
    if not sample.get("flip"):
        return maps
    return maps.flip(2 if sample.flip_direction == "horizontal" else 1)


def _iter_tile_ranges(length: int) -> Iterator[tuple[slice, slice]]:
    """Yield each tile's range with its margins, and the part of that range without them."""
    for start in range(0, length, _TILE_SIZE):
        margin = min(start, _TILE_MARGIN)
        stop = start + _TILE_SIZE + _TILE_MARGIN
        yield slice(start - margin, stop), slice(margin, margin + _TILE_SIZE)


def _copy_to_device(value: Any, device: torch.device) -> Any:
    """Copy a tensor or a data sample to ``device`` asynchronously, through pinned memory."""
    if isinstance(value, BaseDataElement):
        return value.new(**{key: _copy_to_device(field, device) for key, field in value.items()})
    if not isinstance(value, Tensor):
        return value
    if value.is_cpu and device.type == "cuda":
        return value.pin_memory().to(device, non_blocking=True)
    return value.to(device)
