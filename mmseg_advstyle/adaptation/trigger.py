"""The condition that starts an adaptation round."""

import math
from collections import deque
from collections.abc import Iterable
from itertools import accumulate

from torch import Tensor

_RESIDUAL_FACTOR = 1.5
_MAX_RECENT_IMAGES = 1024
_MAX_RECENT_BYTES = 2**28


class Trigger:
    """Starts a round once enough images are buffered and the recent flag rate is high.

    An adapted model still flags some images of the domain that it has learned. So that these do
    not start further rounds, the flag rate must also reach 1.5 times ``residual_flag_rate``, until
    it has once fallen to half of that.

    Args:
        min_buffer_size: The number of buffered images that a round requires.
        min_flag_rate: The flag rate that a round requires.
        window_size: The number of recent images over which the flag rate is measured.

    Attributes:
        residual_flag_rate: The new model's flag rate on the images that started the last round.
    """

    def __init__(self, min_buffer_size: int, min_flag_rate: float, window_size: int) -> None:
        self.min_buffer_size, self.min_flag_rate = min_buffer_size, min_flag_rate
        self.window_size = window_size
        self.reset_window()

    def reset_window(self) -> None:
        """Discard all observations and the residual flag rate."""
        self.residual_flag_rate = 0.0
        self._flags: deque[bool] = deque(maxlen=self.window_size)
        # The same positions as the end of `_flags`. An image that was not retained is None.
        self._images: deque[Tensor | None] = deque(maxlen=min(self.window_size, _MAX_RECENT_IMAGES))
        self._skipped_count = 0

    @property
    def flag_rate(self) -> float:
        """The ratio of flagged images in the window."""
        # The lower bound on the denominator prevents a high rate directly after a reset.
        return sum(self._flags) / max(len(self._flags), min(self.min_buffer_size, self.window_size))

    def add_observations(self, images: Iterable[Tensor], flags: Iterable[bool]) -> None:
        """Add images and their flags. Large images are subsampled, so that about 256 MiB remain."""
        for image in images:
            stride = math.ceil(image.nbytes * (self._images.maxlen or 1) / _MAX_RECENT_BYTES)
            self._skipped_count = (
                0 if self._skipped_count + 1 >= stride else self._skipped_count + 1
            )
            # A copy, since a view would retain its whole batch.
            self._images.append(None if self._skipped_count else image.clone())
        self._flags.extend(flags)
        if len(self._flags) == self.window_size and self.flag_rate < self.residual_flag_rate / 2:
            self.residual_flag_rate = 0.0

    def is_due(self, buffer_size: int) -> bool:
        """Return whether a round should start with ``buffer_size`` buffered images."""
        required_rate = max(self.min_flag_rate, _RESIDUAL_FACTOR * self.residual_flag_rate)
        return buffer_size >= self.min_buffer_size and self.flag_rate >= required_rate

    def get_shifted_images(self) -> list[Tensor]:
        """Return the retained images since the flag rate rose above ``min_flag_rate``.

        That change point maximizes the cumulative excess of flags (CUSUM). Earlier images would
        lower ``residual_flag_rate``, so that the same domain would start another round.
        """
        images = list(self._images)
        flags = list(self._flags)[::-1][: len(images)]
        excess = list(accumulate(flag - self.min_flag_rate for flag in flags))
        shifted_count = max(
            range(len(excess), 0, -1),
            key=lambda shifted_count: excess[shifted_count - 1],
            default=0,
        )
        return [image for image in images[len(images) - shifted_count :] if image is not None]
