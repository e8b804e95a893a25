"""The delivery of training batches to a GPU: overlapped uploads, and the wait for the loader."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from mmengine.logging import MMLogger
from torch import Tensor

from .step import Batch

_MAX_QUEUED_ITERATIONS = 3
_WINDOW_ITERATIONS = 200
_MAX_WAIT_RATIO = 0.2


def upload_batches(batches: Iterable[Batch], device: torch.device) -> Iterator[Batch]:
    """Yield ``batches`` with their tensors on the GPU, copied on a dedicated CUDA stream."""
    upload_stream = torch.cuda.Stream(device)

    def upload_value(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        with torch.cuda.stream(upload_stream):
            value = value.pin_memory().to(device, non_blocking=True)
        value.record_stream(torch.cuda.current_stream(device))
        return value

    for batch in batches:
        uploaded_batch = {key: upload_value(value) for key, value in batch.items()}
        torch.cuda.current_stream(device).wait_stream(upload_stream)
        yield uploaded_batch


def monitor_batches(
    batches: Iterable[Batch], worker_count: int, logger: MMLogger
) -> Iterator[Batch]:
    """Yield ``batches`` with a bounded queue of GPU iterations, and report a slow loader."""
    queued_events: deque[torch.cuda.Event] = deque()
    monitor = LoaderMonitor(worker_count, logger)
    start_time = time.perf_counter()
    for batch in batches:
        # Waiting for the loader costs nothing while the GPU still has an iteration to finish.
        is_idle = bool(queued_events) and queued_events[-1].query()
        monitor.record(time.perf_counter() - start_time if is_idle else 0.0, time.perf_counter())
        yield batch
        queued_events.append(torch.cuda.current_stream().record_event())
        if len(queued_events) == _MAX_QUEUED_ITERATIONS:
            queued_events.popleft().synchronize()  # bounds the uploads, keeps logged times accurate
        start_time = time.perf_counter()


class LoaderMonitor:
    """Warns once if the GPU waits for the loader for more than 20% of the time."""

    def __init__(self, worker_count: int, logger: MMLogger) -> None:
        self._worker_count, self._logger = worker_count, logger
        self._wait_durations: list[float] = []
        self._window_start: float | None = None
        self._has_warned = False

    def record(self, wait: float, now: float) -> None:
        """Add one iteration that began at ``now``, after ``wait`` seconds with an idle GPU."""
        if self._window_start is None:
            self._window_start = now
            return
        self._wait_durations.append(wait)
        if len(self._wait_durations) < _WINDOW_ITERATIONS:
            return
        wait_ratio = sum(self._wait_durations) / (now - self._window_start)
        self._wait_durations, self._window_start = [], now
        if wait_ratio > _MAX_WAIT_RATIO and not self._has_warned:
            self._has_warned = True
            self._logger.warning(
                f"The GPU waits for data {wait_ratio:.0%} of the time. Raise train_dataloader."
                f"num_workers (now {self._worker_count}) if cores are free, or keep decoded "
                "segmentation samples with train_dataloader.dataset.cache_dir=DIRECTORY."
            )
