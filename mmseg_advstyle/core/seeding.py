"""Seeds that are computed from a position in the run.

Each sample and each iteration has a separate seed. A resumed run therefore needs no saved generator
state, and the data does not depend on the number of loader workers.
"""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

# Independent streams, so that two purposes never use the same seed.
EPOCH_STREAM, SAMPLE_STREAM, ITERATION_STREAM, STATISTICS_STREAM = range(4)


def derive_seed(seed: int, stream: int, *position: int) -> int:
    """Return a 32-bit seed for one position in one stream of the run with ``seed``."""
    return int(np.random.SeedSequence(seed, spawn_key=(stream, *position)).generate_state(1)[0])


def seed_host(seed: int) -> None:
    """Seed the generators of Python, NumPy and PyTorch's CPU. Safe in a forked worker."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def preserve_random_state(gpus: Sequence[torch.device]) -> Iterator[None]:
    """Restore the generators of Python, NumPy, PyTorch's CPU and ``gpus`` after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
