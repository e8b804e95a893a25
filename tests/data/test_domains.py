import multiprocessing
import threading
import time

import pytest

from mmseg_advstyle.data.domains import map_with_progress


def assert_ordered_results():
    assert list(map_with_progress(lambda i: i * i, range(1200), "")) == [i * i for i in range(1200)]


def test_map_with_progress_keeps_order_in_forked_process():
    assert_ordered_results()
    child = multiprocessing.get_context("fork").Process(target=assert_ordered_results)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_map_with_progress_keeps_its_threads_alive():
    threads = set(map_with_progress(lambda _: threading.current_thread(), range(20), ""))
    assert threading.current_thread() not in threads
    assert all(thread.is_alive() for thread in threads)


def test_map_with_progress_waits_for_running_jobs_after_error():
    started, finished = [], []

    def run_job(index):
        time.sleep(0.02)
        if not index:
            raise ValueError("bad file")
        started.append(index)
        time.sleep(0.1)
        finished.append(index)

    with pytest.raises(ValueError, match="bad file"):
        list(map_with_progress(run_job, range(500), ""))
    assert sorted(finished) == sorted(started) and len(started) < 499
