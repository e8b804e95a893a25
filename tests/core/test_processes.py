import signal
from concurrent.futures import CancelledError

import pytest

from mmseg_advstyle.core.processes import ProcessGroup, list_device_environments


@pytest.mark.parametrize(
    ("gpu_count", "visible_ids", "job_count", "expected"),
    [
        (0, "", None, [(None, None)]),
        (0, "", 2, [(None, "1"), (None, "1")]),
        (2, "", None, [("0", "1"), ("1", "1")]),
        (2, "5, 3", 3, [("5", "1"), ("3", "1"), ("5", "1")]),
    ],
)
def test_list_device_environments_assigns_the_visible_gpus(
    monkeypatch, gpu_count, visible_ids, job_count, expected
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_ids)
    assert expected == [
        (environment.get("CUDA_VISIBLE_DEVICES"), environment.get("OMP_NUM_THREADS"))
        for environment in list_device_environments(job_count)
    ]


def test_process_group_forwards_lines_and_signals():
    processes, lines = ProcessGroup(), []

    def stop_processes(line):
        lines.append(line)
        processes.send_signal(signal.SIGTERM)

    command = ["sh", "-c", 'read line; echo "$line $NAME" >&2; read line']
    assert processes.run_process(command, b"a\n", {"NAME": "b"}, stop_processes) == -signal.SIGTERM
    assert lines == ["a b"]
    with pytest.raises(CancelledError):
        processes.run_process(command, b"", {}, print)
