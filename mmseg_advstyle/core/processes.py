"""Child processes that share the machine's devices, and stop when their parent does."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress

import torch


def list_device_environments(job_count: int | None) -> list[dict[str, str]]:
    """Return the environment variables of each of ``job_count`` simultaneous processes.

    The processes take the visible GPUs in turn. By default there is one for each GPU, or else a
    single one. Only a single process by default may use several threads.
    """
    gpu_count = torch.cuda.device_count()
    if job_count is None and gpu_count <= 1:
        return [{}]
    visible_ids = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpu_ids = visible_ids.split(",") if visible_ids else list(map(str, range(gpu_count)))
    return [
        dict(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
        | (dict(CUDA_VISIBLE_DEVICES=gpu_ids[index % gpu_count].strip()) if gpu_count else {})
        for index in range(job_count or gpu_count)
    ]


class ProcessGroup:
    """Runs processes from several threads, and signals all of them."""

    def __init__(self) -> None:
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self.is_stopping = False

    def run_process(
        self,
        command: Sequence[str],
        request: bytes,
        environment: Mapping[str, str],
        handle_line: Callable[[str], None],
    ) -> int:
        """Run ``command`` in its own session, so that Ctrl-C does not reach it.

        Args:
            command: The program and its arguments.
            request: Its standard input, which remains open for :func:`terminate_with_parent`.
            environment: Additional environment variables.
            handle_line: Receives each line of its standard error. Its standard output is dropped.

        Returns:
            The exit status.

        Raises:
            CancelledError: :meth:`send_signal` was called before.
        """
        with self._lock:
            if self.is_stopping:
                raise CancelledError
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                env={**os.environ, **environment},
                start_new_session=True,
            )
            self._processes.append(process)
        assert process.stdin and process.stderr
        with suppress(BrokenPipeError), process:
            with suppress(BrokenPipeError):  # the process has failed, and its output says why
                process.stdin.write(request)
                process.stdin.flush()
            for line in process.stderr:
                handle_line(line.decode(errors="backslashreplace").rstrip())
        return process.wait()

    def send_signal(self, signal_number: int) -> None:
        """Signal the running processes, and start no further ones."""
        with self._lock:
            self.is_stopping = True
            for process in self._processes:
                process.send_signal(signal_number)


def terminate_with_parent() -> None:
    """Send SIGTERM to this process once its standard input closes, as when its parent is killed."""

    def wait_for_parent() -> None:
        while os.read(sys.stdin.fileno(), 1):
            pass
        with open(os.devnull, "wb") as file:  # a write to the broken pipe would abort the shutdown
            os.dup2(file.fileno(), sys.stderr.fileno())
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=wait_for_parent, daemon=True).start()
