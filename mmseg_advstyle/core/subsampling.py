"""Evenly spaced subsampling of a stream whose length is unknown in advance."""

from collections.abc import Callable


class StridedSample[T]:
    """Every item of a stream, or every 2nd, 4th and so on, so that at most ``max_count`` remain."""

    def __init__(self, max_count: int) -> None:
        self.items: list[T] = []
        self._max_count, self._stride, self._stream_length = max_count, 1, 0

    def add_item(self, build_item: Callable[[], T]) -> list[T]:
        """Advance by one item, built only if it is kept. Return the earlier items now dropped."""
        index, dropped_items = self._stream_length, []
        self._stream_length += 1
        if index % self._stride == 0 and len(self.items) == self._max_count:
            self.items, dropped_items = self.items[::2], self.items[1::2]
            self._stride *= 2
        if index % self._stride == 0:
            self.items.append(build_item())
        return dropped_items
