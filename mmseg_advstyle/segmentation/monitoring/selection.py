"""Choosing uncertain and diverse frames from a stream, in bounded memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...adaptation.frame_selection import find_rejection

_MIN_POOL_SIZE = 128
# Frames with equal layouts remain distinguishable, so that the requested count is reached.
_MIN_DISTANCE = 1e-3


class LabelCandidate(NamedTuple):
    """A frame's name, its prediction's statistics, its ``compute_thumbnail`` and its data URI."""

    name: str
    uncertainty: float
    layout: np.ndarray
    thumbnail: np.ndarray
    picture: str


def select_diverse_frames(candidates: Sequence[LabelCandidate], count: int) -> list[LabelCandidate]:
    """Select up to ``count`` candidates greedily, without near-duplicates.

    Each has the largest product of its uncertainty and its layout's distance to the earlier ones.
    """
    layouts = np.array([candidate.layout for candidate in candidates])
    weights = np.array([max(candidate.uncertainty, 0.0) for candidate in candidates])
    distances, selected = np.ones(len(candidates)), list[LabelCandidate]()
    for _ in candidates:
        index = int((weights * distances).argmax())
        weights[index] = -1
        if find_rejection(candidates[index].thumbnail, [item.thumbnail for item in selected]):
            continue
        selected.append(candidates[index])
        if len(selected) == count:
            break
        new_distances = np.linalg.norm(layouts - layouts[index], axis=1)
        distances = np.minimum(distances, new_distances.clip(min=_MIN_DISTANCE))
    return selected


class LabelSelector:
    """Applies :func:`select_diverse_frames` to a stream, whenever its pool is full."""

    def __init__(self, count: int) -> None:
        self.count, self._pool_size = count, max(count, _MIN_POOL_SIZE)
        self._candidates: list[LabelCandidate] = []
        self._selection: list[LabelCandidate] | None = None

    def add_candidate(self, candidate: LabelCandidate) -> None:
        """Add a frame."""
        self._candidates.append(candidate)
        self._selection = None
        if len(self._candidates) == 2 * self._pool_size:
            self._candidates = select_diverse_frames(self._candidates, self._pool_size)

    def select_frames(self) -> list[LabelCandidate]:
        """Return the ``count`` most informative frames so far, the best first."""
        if self._selection is None:
            self._selection = select_diverse_frames(self._candidates, self.count)
        return self._selection
