"""Content digests of samples, which do not depend on the locations of their files."""

import hashlib
import os
from collections.abc import Mapping
from itertools import batched, chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from torch.utils.data import Dataset

from .domains import list_domain_datasets, map_with_progress

DIGEST_SIZE = 8
_BLOCK_SIZE = 16 * 1024
_SAMPLES_PER_JOB = 64


class SampleDigest(NamedTuple):
    """The digests of a sample's image and label."""

    image: bytes
    label: bytes


# A run requests the digests of one data set when it resumes, starts and validates.
_cache: WeakKeyDictionary[Dataset[Any], list[SampleDigest]] = WeakKeyDictionary()


def compute_digest(content: bytes) -> bytes:
    """Return a digest of ``DIGEST_SIZE`` bytes."""
    return hashlib.blake2b(content, digest_size=DIGEST_SIZE).digest()


def compute_sample_digests(dataset: Dataset[Any]) -> list[SampleDigest]:
    """Return the digests of all samples that ``dataset`` describes through ``get_data_info``."""
    digests = []
    for domain in list_domain_datasets(dataset):
        if hasattr(domain, "get_data_info"):
            if domain not in _cache:
                _cache[domain] = _compute_domain_digests(domain)
            digests += _cache[domain]
    return digests


def _compute_domain_digests(dataset: Any) -> list[SampleDigest]:
    def compute_batch_digests(indices: tuple[int, ...]) -> list[SampleDigest]:
        return [_compute_sample_digest(dataset.get_data_info(index)) for index in indices]

    jobs = list(batched(range(len(dataset)), _SAMPLES_PER_JOB))
    return list(chain.from_iterable(map_with_progress(compute_batch_digests, jobs, "fingerprints")))


def _compute_sample_digest(info: Mapping[str, Any]) -> SampleDigest:
    if "img" in info:
        image = np.asarray(info["img"]).tobytes()
    else:
        image = _read_sampled_blocks(str(info.get("img_path", info)))
    if hasattr(info.get("annotation"), "to_bytes"):
        label = info["annotation"].to_bytes()
    elif info.get("seg_map_path"):
        label = _read_sampled_blocks(str(info["seg_map_path"]))
    else:
        label = str(info.get("gt_label")).encode()
    return SampleDigest(compute_digest(image), compute_digest(label))


def _read_sampled_blocks(path: str) -> bytes:
    """Return a small file, or the size and the first, middle and last block of a large one.

    A PNG ends with a checksum of all its pixels. A remote file is identified by its path.
    """
    if not os.path.isfile(path):
        return os.fsencode(path)
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if size <= 3 * _BLOCK_SIZE:
            return file.read()
        blocks = [str(size).encode()]
        for offset in (0, size // 2, size - _BLOCK_SIZE):
            file.seek(offset)
            blocks.append(file.read(_BLOCK_SIZE))
    return b"".join(blocks)
