"""An optional cache of decoded pairs, as memory-mapped NumPy files."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...core import formats
from ...core.filesystem import atomic_write, get_file_signature, write_bytes
from ...errors import WriteError

_KEY_VERSION = 1
"""Later format versions keep these keys, and add an empty marker file to each entry."""

Pair = tuple[np.ndarray, np.ndarray]


def read_cached_pair(
    directory: Path, sources: Sequence[str], settings: str, read_pair: Callable[[], Pair]
) -> Pair:
    """Return the result of ``read_pair``, from ``directory`` if it was stored there before.

    The key covers ``settings`` and the path, size and modification time of each source, so a
    changed file is a cache miss. An entry of an earlier format version is compared with the
    result of ``read_pair`` once, and replaced if it differs.
    """
    signatures = map(get_file_signature, sources)
    key = hashlib.sha256(repr((_KEY_VERSION, settings, *signatures)).encode()).hexdigest()
    stem = directory / key[:2] / key[2:32]
    paths = [stem.with_suffix(f".{part}.npy") for part in ("image", "label")]
    marker = stem.with_suffix(f".v{formats.PAIR_CACHE.version}")
    cached_pair = _load_pair(paths)
    if cached_pair is not None and marker.exists():
        return cached_pair
    pair = read_pair()
    if cached_pair is None or not all(map(np.array_equal, cached_pair, pair)):
        try:
            for path, array in zip(paths, pair):
                with atomic_write(path) as file:
                    np.save(file, array)
        except WriteError as error:
            raise WriteError(f"{error} Free disk space, or change `cache_dir`.") from error
    with suppress(WriteError):  # a read-only entry is compared again at its next use
        write_bytes(marker, b"")
    return pair


def _load_pair(paths: Sequence[Path]) -> Pair | None:
    try:
        # Copy-on-write, so that a transform which works in place cannot change the cache.
        image, label = (np.asarray(np.load(path, mmap_mode="c")) for path in paths)
    except (OSError, ValueError, EOFError):
        return None
    return image, label
