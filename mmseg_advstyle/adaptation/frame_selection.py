"""Choosing the frames to adapt on, and the manifest that lists them."""

import hashlib
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from ..core import formats
from ..core.filesystem import get_file_signature, write_bytes, write_json
from ..core.progress import show_progress
from ..core.subsampling import StridedSample
from ..data.frames import iter_frames, list_frame_files
from ..data.images import ImageReader
from ..errors import InputError

_THUMBNAIL_SIZE = 32
_COMPARED_FRAME_COUNT = 256
# Differences between thumbnails, in units of the frame's standard deviation. The maximum keeps a
# fixed camera's frames in which only a small object has moved.
_DUPLICATE_RMS, _DUPLICATE_MAXIMUM = 0.1, 0.6
# The deviation of a blank frame's thumbnail, as a fraction of the range of valid pixels.
_BLANK_DEVIATION = 0.002
_JPEG_OPTIONS = (
    *(cv2.IMWRITE_JPEG_QUALITY, 95),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
)


@dataclass(frozen=True, slots=True)
class StoredFrame:
    """A frame's name, its path (absolute, or relative to the manifest) and its pixels' digest."""

    name: str
    path: str
    digest: str


@dataclass(frozen=True)
class FrameManifest:
    """The frames of one adaptation.

    Attributes:
        signature: A digest of the input files' paths, sizes and times, and of the settings.
        frames: The selected frames, in the order of the input.
        counts: The numbers of frames ``found``, and of those dropped as ``blank`` or ``duplicate``.
        failures: A message for each file that could not be read.
    """

    signature: str
    frames: list[StoredFrame]
    counts: dict[str, int]
    failures: list[str]

    @property
    def filename(self) -> str:
        """The manifest's file name, which depends only on the pixels of the frames."""
        return f"frames-{compute_key([frame.digest for frame in self.frames])}.json"

    @classmethod
    def read_file(cls, path: Path) -> Self:
        """Read a manifest that :func:`select_frames` wrote."""
        content = formats.FRAME_MANIFEST.read_json(path, "frames")
        frames = [StoredFrame(**frame) for frame in content["frames"]]
        return cls(content["signature"], frames, content["counts"], content["failures"])


def compute_key(value: object) -> str:
    """Return 16 hexadecimal digits that identify the ``repr`` of ``value``."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def select_frames(
    sources: Sequence[str | Path], directory: Path, image_reader: ImageReader, max_count: int
) -> FrameManifest:
    """Select distinct frames, and write their manifest, unless ``directory`` already has it.

    Images stay where they are, and video frames are extracted into ``directory``. Memory does not
    depend on the frames' count.

    Args:
        sources: Images, videos and directories of them.
        directory: The output directory.
        image_reader: The model's reader.
        max_count: Of more distinct frames, every 2nd, 4th and so on is kept.

    Raises:
        InputError: No frame is readable, or all are blank.
    """
    files = list_frame_files(sources)
    file_signatures = [compute_key(get_file_signature(p)) for p in files.values() if p.exists()]
    signature = compute_key([file_signatures, list(files), image_reader, max_count])
    for path in directory.glob("frames-*.json"):
        if (manifest := FrameManifest.read_file(path)).signature == signature:
            return manifest
    manifest = _scan_frames(files, directory, signature, image_reader, max_count)
    if not manifest.frames:
        cause = f"all {manifest.counts['blank']} frames are blank (of one color)"
        cause = cause if manifest.counts["blank"] else manifest.failures[0].removesuffix(".")
        names = ", ".join(map(str, sources))
        raise InputError(f"Cannot adapt to {names}: {cause}. Give frames of the target scene.")
    write_json(
        directory / manifest.filename, formats.FRAME_MANIFEST.add_version(**asdict(manifest))
    )
    return manifest


def _scan_frames(
    files: Mapping[str, Path],
    directory: Path,
    signature: str,
    image_reader: ImageReader,
    max_count: int,
) -> FrameManifest:
    sample, failures = StridedSample[StoredFrame](max_count), list[str]()
    counts = dict(found=0, blank=0, duplicate=0)
    thumbnails: deque[np.ndarray] = deque(maxlen=_COMPARED_FRAME_COUNT)

    def store_frame(name: str, pixels: np.ndarray) -> StoredFrame:
        if name in files:
            path = str(files[name].absolute())
        else:
            path = f"{signature}/{counts['found']:08d}.jpg"
            write_bytes(directory / path, cv2.imencode(".jpg", pixels, _JPEG_OPTIONS)[1].data)
        digest = hashlib.sha256(np.ascontiguousarray(pixels)).hexdigest()[:16]
        return StoredFrame(name, path, digest)

    stream = iter_frames(files, image_reader, failures)
    for name, pixels in show_progress(stream, "selecting frames", unit=" frames"):
        counts["found"] += 1
        thumbnail = compute_thumbnail(pixels)
        if reason := find_rejection(thumbnail, thumbnails):
            counts[reason] += 1
            continue
        thumbnails.append(thumbnail)
        for dropped_frame in sample.add_item(partial(store_frame, name, pixels)):
            if dropped_frame.name not in files:
                (directory / dropped_frame.path).unlink()
    return FrameManifest(signature, sample.items, counts, failures)


def compute_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return the mean of the bands in a 32 x 32 grid, flattened, with 8-bit white as 1."""
    stride = max(min(pixels.shape[:2]) // (8 * _THUMBNAIL_SIZE), 1)
    bands = np.atleast_3d(pixels[::stride, ::stride]).astype(np.float32)
    gray = bands @ np.full(bands.shape[2], 1 / (255 * bands.shape[2]), np.float32)
    return cv2.resize(gray, (_THUMBNAIL_SIZE,) * 2, interpolation=cv2.INTER_AREA).ravel()


def find_rejection(thumbnail: np.ndarray, earlier: Sequence[np.ndarray]) -> str | None:
    """Return ``blank`` or ``duplicate`` for a frame that adds no information."""
    deviation = thumbnail.std()
    if not deviation > _BLANK_DEVIATION:
        return "blank"
    if not earlier:
        return None
    differences = np.abs(np.stack(earlier) - thumbnail) / deviation
    is_similar = np.square(differences).mean(1) < _DUPLICATE_RMS**2
    return "duplicate" if (differences[is_similar].max(1) < _DUPLICATE_MAXIMUM).any() else None
