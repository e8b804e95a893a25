"""Parallel calls in threads, for decoders and encoders that release the interpreter lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from functools import cache

_THREAD_COUNT = min(os.cpu_count() or 1, 16)


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return a pool whose threads never exit. A forked process needs a new one.

    A thread takes a lock of OpenCV's as it exits, even after ``join`` has returned. A loader worker
    that is forked at that moment inherits the lock, and deadlocks.
    """
    return ThreadPoolExecutor(_THREAD_COUNT)


def submit_ahead[T, R](
    function: Callable[[T], R], items: Iterable[T], lookahead: int = min(_THREAD_COUNT, 8)
) -> Generator[tuple[T, Future[R]]]:
    """Yield each item, in order, with the future of ``function(item)``.

    ``items`` is consumed in the caller's thread, at most ``lookahead`` items beyond the last one
    yielded, so memory is bounded. ``function`` must not call this function. Closing the iterator
    cancels the pending calls and waits for the running ones.
    """
    pool = _get_thread_pool(os.getpid())
    pending: deque[tuple[T, Future[R]]] = deque()
    try:
        for item in items:
            pending.append((item, pool.submit(function, item)))
            if len(pending) > lookahead:
                yield pending.popleft()
        while pending:
            yield pending.popleft()
    finally:
        wait([future for _, future in pending if not future.cancel()])


def prefetch_items[T](items: Generator[T]) -> Generator[T]:
    """Yield ``items``, none of which is ``None``, while another thread computes the next one."""
    pool = _get_thread_pool(os.getpid())
    with closing(items):
        future = pool.submit(next, items, None)
        try:
            while (item := future.result()) is not None:
                future = pool.submit(next, items, None)
                yield item
        finally:
            wait([future])


def consume_in_thread[T](function: Callable[[T], object], items: Iterator[T]) -> None:
    """Call ``function`` on each item in order, in another thread, while ``items`` advances."""
    pool = _get_thread_pool(os.getpid())
    future: Future[object] = pool.submit(lambda: None)
    try:
        for item in items:
            future.result()
            future = pool.submit(function, item)
    finally:
        wait([future])
    future.result()
