"""Rounding a graph's convolution weights to a quantizer's grid, with less error in the outputs.

Neighboring pixels are correlated and activations have nonzero means, so the errors of nearest
rounding add up. In a mobile network they cost far more than the quantized activations do.
"""

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from .onnx_model import create_session

if TYPE_CHECKING:
    from onnx import ModelProto


def round_convolution_weights(
    graph: "ModelProto", inputs: Iterable[dict[str, np.ndarray]], max_level: int
) -> None:
    """Apply :func:`round_weight`, and subtract its mean error on ``inputs`` from the biases."""
    from onnx.numpy_helper import from_array, to_array

    tensors = {tensor.name: tensor for tensor in graph.graph.initializer}
    nodes = [
        node
        for node in graph.graph.node
        if node.op_type == "Conv" and all(name in tensors for name in node.input[1:])
    ]
    bias_names = {name for node in nodes for name in node.input[2:]}
    means = _compute_channel_means(graph, list({node.input[0] for node in nodes}), inputs)
    for node in nodes:
        tensor = tensors[node.input[1]]
        weight = to_array(tensor)
        rounded = round_weight(weight, max_level)
        tensor.CopyFrom(from_array(rounded, tensor.name))
        if len(node.input) > 2:
            group_means = means[node.input[0]].reshape(-1, 1, weight.shape[1])
            errors = (rounded - weight).reshape(
                len(group_means), -1, weight.shape[1], weight[0, 0].size
            )
            bias = to_array(tensors[node.input[2]]) - (errors.sum(3) * group_means).sum(2).ravel()
            node.input[2] = f"{node.output[0]}_bias"  # the exporter shares equal tensors
            graph.graph.initializer.append(from_array(bias.astype(np.float32), node.input[2]))
    used_names = {name for node in graph.graph.node for name in node.input}
    for name in bias_names - used_names:
        graph.graph.initializer.remove(tensors[name])


def round_weight(weight: np.ndarray, max_level: int) -> np.ndarray:
    """Round each output channel to multiples of its largest magnitude over ``max_level``.

    The error of each value, of each kernel's sum and of the channel's sum is below one step.
    """
    kernels = weight.reshape(*weight.shape[:2], -1).astype(np.float64)
    steps = np.abs(kernels).max((1, 2), keepdims=True) / max_level
    levels = kernels / np.where(steps > 0, steps, 1)
    kernel_sums = _round_to_sum(levels.sum(2), levels.sum((1, 2)).round())
    return (_round_to_sum(levels, kernel_sums) * steps).reshape(weight.shape).astype(weight.dtype)


def _round_to_sum(values: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """Round up the values with the largest remainders, until the last axis sums to ``sums``."""
    floors = np.floor(values)
    ranks = (floors - values).argsort(-1).argsort(-1)
    return floors + (ranks < (sums - floors.sum(-1))[..., None])


def _compute_channel_means(
    graph: "ModelProto", names: list[str], inputs: Iterable[dict[str, np.ndarray]]
) -> dict[str, np.ndarray]:
    from onnx.helper import make_empty_tensor_value_info, make_node

    graph, output_names = copy.deepcopy(graph), [f"{name}_channel_mean" for name in names]
    for name, output_name in zip(names, output_names):
        graph.graph.node.append(make_node("GlobalAveragePool", [name], [output_name]))
        graph.graph.output.append(make_empty_tensor_value_info(output_name))
    session = create_session(graph.SerializeToString())
    outputs = zip(*(session.run(output_names, item) for item in inputs))
    return {name: np.concatenate(means).mean(0).ravel() for name, means in zip(names, outputs)}
