"""Graceful shutdown of training on SIGTERM, which schedulers send before pre-emption."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

import torch
import torch.distributed as dist
from mmengine.dist import get_comm_device, is_distributed
from torch import Tensor

EXIT_STATUS = 128 + signal.SIGTERM


class TerminationRequest:
    """Records SIGTERM inside a ``with`` block, for the training loop to act on."""

    def __init__(self) -> None:
        self.received = False
        self._exits_immediately = False
        self._pending: tuple[Tensor, torch.cuda.Event] | None = None
        self._handles_signals = threading.current_thread() is threading.main_thread()
        self._process_id = os.getpid()

    def __enter__(self) -> "TerminationRequest":
        if self._handles_signals:
            self._previous_handler = signal.signal(signal.SIGTERM, self._handle_signal)
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._handles_signals:
            signal.signal(signal.SIGTERM, self._previous_handler or signal.SIG_DFL)

    def _handle_signal(self, signal_number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process_id:  # a forked process inherits the handler
            os._exit(EXIT_STATUS)
        self.received = True
        if self._exits_immediately:
            raise SystemExit(EXIT_STATUS)

    @contextmanager
    def exit_immediately(self) -> Iterator[None]:
        """Raise ``SystemExit`` immediately on SIGTERM. Use it after a checkpoint is saved."""
        self._exits_immediately = True
        try:
            if self.received:
                raise SystemExit(EXIT_STATUS)
            yield
        finally:
            self._exits_immediately = False

    def poll(self) -> bool:
        """Return whether any rank has received the signal. Collective, with one result for all."""
        if not is_distributed():
            return self.received
        flag = torch.full((), int(self.received), device=get_comm_device(None))
        dist.all_reduce(flag, dist.ReduceOp.MAX)
        if not flag.is_cuda:
            return bool(flag)
        # The previous call's flag has arrived by now, so reading it does not stall the GPU.
        previous = self._pending
        self._pending = flag.to("cpu", non_blocking=True), torch.cuda.Event()
        self._pending[1].record()
        if previous is None:
            return False
        previous[1].synchronize()
        return bool(previous[0])


def init_protected_worker(init_worker: Callable[[int], None] | None, worker_id: int) -> None:
    """Start a loader worker that only its parent can end with SIGTERM.

    Schedulers signal every process of a job, and a terminated worker would abort the iteration
    that is to be saved.
    """
    if hasattr(signal, "sigwaitinfo"):  # macOS lacks it
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_on_parent_signal, daemon=True).start()
    if init_worker is not None:
        init_worker(worker_id)


def _exit_on_parent_signal() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)
