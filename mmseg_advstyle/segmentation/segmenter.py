"""Segmenting arrays, PIL images and image files in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import overload

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dataset import pseudo_collate
from torch import Tensor

from ..core.config import get_default_scope
from ..core.parallel import submit_ahead
from ..data.input_pipeline import ImageLike, InputPipeline, PackedImage
from ..engine.protocols import get_evaluation_pipeline
from ..engine.task import load_task
from ..engine.wrapper import DGWrapper
from ..errors import InputError
from .predictor import MAX_WHOLE_PIXELS, SegmentationPredictor

_BATCH_PIXELS = 2**22
"""The pixels of one pass on a GPU. A CPU is no faster on several images than on one."""


class Segmenter:
    """Maps an image, or several, to class indices of the same size.

    An image is an array, a PIL image or a path. Several are a list or tuple of images of any sizes,
    which gives a list, or a (B, H, W, C) array, which gives an array. An image of more than
    4096 x 4096 pixels is predicted in tiles.

    Args:
        model: A segmentor from :func:`load_model`.
        channel_order: That of arrays: ``BGR``, as OpenCV reads them, or ``RGB``.
    """

    def __init__(self, model: DGWrapper, *, channel_order: str = "BGR") -> None:
        if not isinstance(model, DGWrapper):
            raise InputError(
                f"model must be the result of load_model, not a {type(model).__name__}. "
                "Use Segmenter(load_model(path))."
            )
        load_task("segmentation").check_config(model.cfg, "Segmenter")
        self.model, self.channel_order = model, str(channel_order).upper()
        if self.channel_order not in ("BGR", "RGB"):
            raise InputError(f"channel_order must be 'BGR' or 'RGB', not {channel_order!r}.")
        transforms = get_evaluation_pipeline(model.cfg)
        self.pipeline = InputPipeline(transforms, get_default_scope(model.cfg))
        self._predictor = SegmentationPredictor(model, MAX_WHOLE_PIXELS)

    @overload
    def __call__(self, image: ImageLike) -> np.ndarray: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, image: Sequence[ImageLike]) -> list[np.ndarray]: ...
    def __call__(self, image: ImageLike | Sequence[ImageLike]) -> np.ndarray | list[np.ndarray]:
        """Predict the class indices, (H, W), of each image.

        Raises:
            InputError: A file is unreadable, or an array's dtype or shape is not the one that the
                model was trained on.
        """
        return self._map_images(self._predict_masks, image)

    def predict_probabilities(
        self, image: ImageLike | Sequence[ImageLike]
    ) -> np.ndarray | list[np.ndarray]:
        """Predict the float32 class probabilities, (classes, H, W), of each image."""

        def predict(batch: Sequence[PackedImage]) -> Iterator[np.ndarray]:
            for packed, logits in zip(batch, self.predict_logits(batch)):
                size = tuple(packed["data_samples"].ori_shape)
                logits = F.interpolate(
                    logits[None], size, None, "bilinear", self.model.align_corners
                )
                yield logits[0].softmax(0).cpu().numpy()

        return self._map_images(predict, image)

    def predict_mask(self, packed: PackedImage) -> np.ndarray:
        """Predict the class indices for a result of ``pipeline``, at the image's original size."""
        return self._predict_masks([packed])[0]

    def predict_confidence(self, packed: PackedImage) -> tuple[np.ndarray, np.ndarray]:
        """Return :meth:`predict_mask`, and its classes' probabilities times 255 as uint8."""
        ((classes, confidence),) = self._predictor.predict_confidence(pseudo_collate([packed]))
        return self._to_mask(classes), confidence.byte().cpu().numpy()

    def predict_logits(self, packed_images: Sequence[PackedImage]) -> list[Tensor]:
        """Predict logits, (classes, h, w), at the head's resolution for results of ``pipeline``."""
        return self._predictor.predict_logits(pseudo_collate(packed_images))

    def _predict_masks(self, batch: Sequence[PackedImage]) -> list[np.ndarray]:
        samples = self._predictor.predict_batch(pseudo_collate(batch))
        return [self._to_mask(sample.pred_sem_seg.data[0]) for sample in samples]

    def _to_mask(self, classes: Tensor) -> np.ndarray:
        dtype = torch.uint8 if self.model.num_classes <= 256 else torch.uint16
        return classes.to(dtype).cpu().numpy()

    def _map_images(
        self,
        predict: Callable[[Sequence[PackedImage]], Iterable[np.ndarray]],
        images: ImageLike | Sequence[ImageLike],
    ) -> np.ndarray | list[np.ndarray]:
        def pack_image(image: object) -> PackedImage:
            return self.pipeline(self.pipeline.load_image(image, self.channel_order))

        is_stacked = isinstance(images, np.ndarray) and images.ndim == 4 and len(images) > 0
        if not (is_stacked or isinstance(images, (list, tuple))):
            (result,) = predict([pack_image(images)])
            return result
        max_pixels = 0 if self.model.data_preprocessor.device.type == "cpu" else _BATCH_PIXELS
        results: list[np.ndarray] = []
        batch: list[PackedImage] = []
        for _, future in submit_ahead(pack_image, images):  # type: ignore[arg-type]
            batch.append(future.result())
            if sum(packed["inputs"][0].numel() for packed in batch) > max_pixels:
                results += predict(batch)
                batch = []
        results += predict(batch) if batch else []
        return np.stack(results) if is_stacked else results
