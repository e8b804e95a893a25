"""Converting a segmentor to an unwrapped network and to ONNX."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from typing import TYPE_CHECKING, cast, override

import torch
import torch.nn.functional as F
from mmseg.models.segmentors import BaseSegmentor
from torch import Tensor, nn

from ..core.validation import check_range
from ..data.images import ImageReader
from ..engine.protocols import get_evaluation_pipeline
from ..engine.task import ExportResult, OnnxOptions
from ..errors import InputError
from ..models.backbones.adapters import AdaptableBackbone
from ..models.teacher import copy_network
from .export_check import GraphChecker
from .export_samples import read_sample_images
from .graph_input import INPUT_NAME, GraphInput
from .onnx_model import OUTPUT_NAMES, OnnxNetwork, build_metadata, check_onnx_packages
from .onnx_precision import convert_to_fp16, convert_to_int8
from .predictor import MAX_WHOLE_PIXELS, has_plain_logits
from .segmentor import DGSegmentor
from .sliding_window import SlidingWindow

if TYPE_CHECKING:
    from onnx import ModelProto
    from onnx_ir import Graph

RELATIVE_TOLERANCE = 1e-3
"""The largest difference between ONNX's and PyTorch's logits, relative to the largest logit."""

# The number of real images for each precision. int8 calibrates on half of them.
_SAMPLE_COUNTS = dict(fp32=4, fp16=8, int8=48)
# (batch, height, width). torch.export specializes a dimension whose example size is 1.
_EXAMPLE_SHAPE = (2, 128, 160)
_CHECKED_SHAPES = ((1, 128, 160), (3, 203, 97))


def build_export_network(model: DGSegmentor) -> BaseSegmentor:
    """Return the unwrapped segmentor, with any adapters merged into its weights."""
    if isinstance(model.backbone, OnnxNetwork):
        raise InputError(f"{model.input_paths[0]} is an export. Give the .pth checkpoint instead.")
    return copy_network(
        model,
        lambda module: module.merge_adapters() if isinstance(module, AdaptableBackbone) else module,
    )


class _ExportModel(nn.Module):
    """Maps a file's stored values, (B, C, H, W), to logits and classes of that size."""

    def __init__(self, model: DGSegmentor) -> None:
        super().__init__()
        self.segmentor, self.normalization = build_export_network(model), model.normalization
        convolutions = (layer for layer in model.backbone.modules() if isinstance(layer, nn.Conv2d))
        reader = ImageReader.from_pipeline(get_evaluation_pipeline(model.cfg))
        self.input = GraphInput(reader, next(convolutions).in_channels)
        test_cfg = model.test_cfg or {}
        is_sliding = test_cfg.get("mode") == "slide"
        self.window = (
            SlidingWindow(test_cfg["crop_size"], test_cfg["stride"]) if is_sliding else None
        )
        self.padding = dict(getattr(model.data_preprocessor, "test_cfg", None) or {})

    @override
    def forward(self, image: Tensor, windows: Tensor | None = None) -> tuple[Tensor, ...]:
        """With a sliding window, predict from ``windows``, and also return those of ``image``."""
        height, width = image.shape[2:]
        image, extra_outputs = self.preprocess_image(image), []
        if self.window and windows is not None:
            extra_outputs.append(self.window.split_images(image))
            logits = self._compute_logits(windows.flatten(0, 2)).unflatten(0, windows.shape[:3])
            logits = self.window.average_windows(logits, image.shape[2:])
        else:
            logits = self._compute_logits(image)
        if self.padding:
            logits = logits.narrow(2, 0, height).narrow(3, 0, width)
        if self.segmentor.out_channels == 1:
            classes = (logits[:, 0].sigmoid() > self.segmentor.decode_head.threshold).long()
        else:
            classes = logits.argmax(1)
        return logits, classes, *extra_outputs

    def preprocess_image(self, image: Tensor) -> Tensor:
        """Scale, normalize and pad ``image`` as the reader and the data preprocessor do."""
        image = self.input.scale_values(image)
        # The preprocessor's swap to RGB cancels the reader's swap to BGR.
        if not (self.normalization.is_rgb and self.input.channel_count == 3):
            image = self.input.swap_channels(image)
        image = self.normalization.normalize(image)
        if not self.padding:
            return image
        divisor, minimum_size = self.padding.get("size_divisor") or 1, self.padding.get("size")
        bottom, right = (
            torch.sym_max((length + divisor - 1) // divisor * divisor, minimum) - length
            for length, minimum in zip(image.shape[2:], minimum_size or (1, 1))
        )
        padding = cast(list[int], [0, right, 0, bottom])  # symbolic during an export
        return F.pad(image, padding, value=self.segmentor.data_preprocessor.pad_val)

    def _compute_logits(self, image: Tensor) -> Tensor:
        size, model = image.shape[2:], self.segmentor
        if has_plain_logits(model):
            logits = model(image, mode="tensor")
        else:
            logits = model.encode_decode(
                image, [dict(ori_shape=size, img_shape=size, pad_shape=size)]
            )
        return F.interpolate(logits, size, mode="bilinear", align_corners=model.align_corners)


def convert_to_onnx(model: DGSegmentor, options: OnnxOptions) -> tuple[bytes, ExportResult]:
    """Convert ``model`` to ONNX, and verify it in onnxruntime.

    Returns:
        The serialized model, and its measurements.

    Raises:
        InputError: An option is invalid, a package is missing, conversion fails, or the graph
            disagrees with PyTorch.
    """
    _check_options(options)
    check_onnx_packages(["onnx", "onnxruntime", "onnxscript"])
    import onnx

    precision, size = options.precision, options.size
    network = _ExportModel(model.to("cpu")).eval()
    images = read_sample_images(model.cfg, options.samples, size, _SAMPLE_COUNTS[precision])
    if precision != "fp32" and not images:
        raise InputError(
            f"An {precision} export needs real images, but the datasets of {model.cfg.filename} "
            "were not found. Give images or a video with --samples PATH."
        )
    example, *batches = _generate_batches(network, size)
    remedy = (
        "Use --no-onnx." if size else "Fix the size with --size WIDTHxHEIGHT, or use --no-onnx."
    )
    with _convert_errors(
        f"This model cannot be exported with {'this size' if size else 'dynamic sizes'}", remedy
    ):
        graph = _export_graph(network, example, is_dynamic=size is None)
        onnx.helper.set_model_props(graph, build_metadata(model))
        content = graph.SerializeToString()
        checker = GraphChecker(content, network.segmentor, network.input)
        difference = checker.compute_logit_difference([*batches, *(x[None] for x in images[:1])])
    if difference > RELATIVE_TOLERANCE:
        raise InputError(
            f"ONNX differs from PyTorch by {difference:.1e}, so it was not written. {remedy}"
        )

    if precision != "fp32":
        with _convert_errors(f"This model cannot be converted to {precision}", "Use fp32."):
            if precision == "fp16":
                graph = convert_to_fp16(graph)
            else:
                batches, images = [image[None] for image in images[::2]], images[1::2] or images
                graph = convert_to_int8(graph, lambda: map(network.input.build_inputs, batches))
            onnx.helper.set_model_props(graph, build_metadata(model))
            content = graph.SerializeToString()
            checker = GraphChecker(content, network.segmentor, network.input)
    pixel_agreement, class_agreement = checker.compute_agreement(images) if images else (None, None)
    if precision != "fp32" and not (class_agreement or 0) >= options.min_agreement:
        raise InputError(
            f"The {precision} model was not written: the mean IoU of its masks with PyTorch's is "
            f"{class_agreement:.3f} on {len(images)} images, below --min-agreement "
            f"{options.min_agreement}. Use a higher --precision, or lower that limit."
        )
    timed_image = images[0] if images else batches[0][0]
    return content, ExportResult(
        byte_count=len(content),
        latency=checker.measure_latency(timed_image),
        latency_size=(timed_image.shape[2], timed_image.shape[1]),
        thread_count=torch.get_num_threads(),
        logit_difference=difference,
        image_count=len(images),
        pixel_agreement=pixel_agreement,
        class_agreement=class_agreement,
    )


def _check_options(options: OnnxOptions) -> None:
    if options.precision not in _SAMPLE_COUNTS:
        raise InputError(
            f"precision must be one of {', '.join(_SAMPLE_COUNTS)}, not {options.precision!r}."
        )
    check_range("export", "min_agreement", options.min_agreement, 0, 1)
    match options.size:
        case None:
            pass
        case (int(width), int(height)) if width > 0 and 0 < width * height <= MAX_WHOLE_PIXELS:
            pass
        case other:
            raise InputError(
                f"size must be a width and a height of 1 to {MAX_WHOLE_PIXELS:,} pixels in total, "
                f"not {other!r}."
            )


def _generate_batches(network: _ExportModel, size: tuple[int, int] | None) -> list[Tensor]:
    """Generate the example input of the exporter, and the inputs that verify the graph."""
    shapes = [_EXAMPLE_SHAPE, *_CHECKED_SHAPES]
    if size:
        shapes = [(1, size[1], size[0])] * 2
    elif network.window:  # several windows on each axis, and one of them clipped
        (height, width), (row_stride, column_stride) = astuple(network.window)
        shapes = [
            (2, height + 2 * row_stride + 1, width + 3 * column_stride + 1),
            (1, height + row_stride // 2, width + column_stride + 1),
            (1, height * 3 // 4, width),
        ]
    generator = torch.Generator().manual_seed(0)
    return [
        255
        * torch.rand(batch_size, network.input.channel_count, height, width, generator=generator)
        for batch_size, height, width in shapes
    ]


@contextmanager
def _convert_errors(problem: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the exporter and the runtime raise errors of many types
        raise InputError(f"{problem} ({str(error.__cause__ or error)[:300]}). {remedy}") from error


@torch.no_grad()
def _export_graph(network: _ExportModel, example: Tensor, *, is_dynamic: bool) -> "ModelProto":
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    inputs, dynamic_shapes = [example], [{0: "batch", 2: "height", 3: "width"}]
    if network.window:
        # As an input, the windows have plain symbolic sizes. Tracing the network with sizes that
        # are derived from the image's takes several times as long.
        inputs.append(network.window.split_images(network.preprocess_image(example)).contiguous())
        dynamic_shapes.append({axis: f"windows_{axis}" for axis in (0, 1, 2, 4, 5)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the comparison with PyTorch validates the graph
        program = torch.onnx.export(
            network,
            tuple(inputs),
            input_names=[INPUT_NAME],
            output_names=OUTPUT_NAMES,
            dynamic_shapes=tuple(dynamic_shapes) if is_dynamic else None,
            opset_version=18,
            verbose=False,
        )
    assert program is not None
    if network.window:
        _connect_windows(program.model.graph)
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces contain the user's paths
    return program.model_proto


def _connect_windows(graph: "Graph") -> None:
    """Replace the last input of ``graph`` by its last output."""
    graph.inputs.pop().replace_all_uses_with(graph.outputs.pop())
    graph.sort()
    image_shape = graph.inputs[0].shape
    for output in graph.outputs:
        assert image_shape is not None and output.shape is not None
        output.shape = shape = output.shape.copy()
        for axis in (0, -2, -1):
            shape[axis] = image_shape[axis]
