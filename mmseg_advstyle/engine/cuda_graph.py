"""Replay of a forward and backward pass as one CUDA graph."""

from collections.abc import Callable, Hashable
from functools import cache

import torch
from torch import Tensor, nn

LoggedValues = tuple[list[str], Tensor]
"""The names of an iteration's logged values, and those values as one tensor."""

_WARMUP_ITERATIONS = 2  # for compilation, cuDNN's autotuning and lazy initialization


@cache
def _get_recording_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream for all recordings, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device_index)


class GraphedPass:
    """Runs ``compute_gradients(images, targets)`` eagerly at first, then records and replays it.

    The function must not read device values or branch on Python state that changes. Seeding the
    GPU's generator before a call works as in eager execution.

    Args:
        compute_gradients: Fills the ``grad`` of the model's weights, which starts as ``None``.
        model: The owner of those weights.
    """

    def __init__(
        self, compute_gradients: Callable[[Tensor, Tensor], LoggedValues], model: nn.Module
    ) -> None:
        self._compute_gradients = compute_gradients
        self._model = model
        self._stream = _get_recording_stream(torch.cuda.current_device())
        self._signature: Hashable = None
        self.release()

    def release(self) -> None:
        """Free the graph and its memory. Later calls record a new one."""
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: list[Tensor] = []
        self._gradients: list[tuple[Tensor, Tensor | None]] = []
        self._logged_values: LoggedValues = [], torch.empty(0)
        self._warmup_count = 0

    def __call__(self, images: Tensor, targets: Tensor, phase: Hashable) -> LoggedValues:
        """Compute the gradients. A new ``phase`` or input shape starts a new recording."""
        signature = phase, images.shape, images.dtype, targets.shape, targets.dtype
        if signature != self._signature:
            self.release()
            self._signature = signature
        if self._warmup_count < _WARMUP_ITERATIONS:
            self._warmup_count += 1
            return self._warm_up(images, targets)
        if self._graph is None:
            self._graph = self._record(images, targets)
        for static_input, value in zip(self._inputs, (images, targets)):
            static_input.copy_(value)
        self._graph.replay()
        for weight, gradient in self._gradients:
            weight.grad = gradient
        return self._logged_values[0], self._logged_values[1].clone()

    def _warm_up(self, images: Tensor, targets: Tensor) -> LoggedValues:
        # On the recording's stream, which creates its cuBLAS workspace.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            logged_values = self._compute_gradients(images, targets)
        torch.cuda.current_stream().wait_stream(self._stream)
        return logged_values

    def _record(self, images: Tensor, targets: Tensor) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self._inputs = [images.clone(), targets.clone()]
        # Thread-local, because the loader's thread pins memory meanwhile.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._logged_values = self._compute_gradients(*self._inputs)
        self._gradients = [(w, w.grad) for w in self._model.parameters() if w.grad is not None]
        return graph
