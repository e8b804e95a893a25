"""Converting an fp32 ONNX graph to fp16 or int8, with onnxruntime's tools."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np

from .weight_rounding import round_convolution_weights

if TYPE_CHECKING:
    from onnx import ModelProto

_WEIGHTED_OPERATORS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_MAX_WEIGHT_LEVEL = 64
"""The largest magnitude of onnxruntime's quantized weights with ``reduce_range``."""


def convert_to_fp16(graph: "ModelProto") -> "ModelProto":
    """Convert the network's weights and activations. The inputs and outputs stay float32."""
    from onnxruntime.transformers.onnx_model import OnnxModel

    outer_nodes, converter = _list_outer_nodes(graph), OnnxModel(graph)
    converter.convert_float_to_float16(False, keep_io_types=True, node_block_list=outer_nodes)
    converter.topological_sort()
    return converter.model


def convert_to_int8(
    graph: "ModelProto", iter_inputs: Callable[[], Iterator[dict[str, np.ndarray]]]
) -> "ModelProto":
    """Quantize the network, with the activation ranges that it has on calibration images.

    A transformer's activations have outliers that no fixed range covers, so only its matrix
    products are quantized, with a range for each input.
    """
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.quant_utils import add_pre_process_metadata

    add_pre_process_metadata(graph)  # the exporter has optimized the graph and inferred its shapes
    # Without VNNI instructions, sums of products of 8-bit weights saturate.
    options = dict(per_channel=True, reduce_range=True)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        if any(node.op_type == "LayerNormalization" for node in graph.graph.node):
            quantization.quantize_dynamic(graph, path, ["MatMul"], **options)
        else:
            round_convolution_weights(graph, iter_inputs(), _MAX_WEIGHT_LEVEL)
            remaining_inputs = iter_inputs()
            quantization.quantize_static(
                graph,
                path,
                SimpleNamespace(get_next=lambda: next(remaining_inputs, None)),
                activation_type=quantization.QuantType.QUInt8,
                nodes_to_exclude=_list_outer_nodes(graph),
                extra_options=dict(CalibMovingAverage=True),  # the mean of the images' ranges
                **options,
            )
        return onnx.load(path)


def _list_outer_nodes(graph: "ModelProto") -> list[str]:
    """List the nodes before the first and after the last layer with weights, by name.

    They normalize the image, and upsample and compare the logits.
    """
    nodes = list(graph.graph.node)  # in topological order
    downstream, upstream = set[str](), set[str]()
    for node in nodes:
        if node.op_type in _WEIGHTED_OPERATORS or not downstream.isdisjoint(node.input):
            downstream.update(filter(None, node.output))
    for node in reversed(nodes):
        if node.op_type in _WEIGHTED_OPERATORS or not upstream.isdisjoint(node.output):
            upstream.update(filter(None, [*node.input, *node.output]))
    inner_values = downstream & upstream
    return [node.name for node in nodes if inner_values.isdisjoint(node.output)]
