"""Reading and writing videos with PyAV, which is imported on first use."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ..core.filesystem import atomic_write
from ..errors import InputError
from .image_files import MAX_PIXELS, ImageHeader, apply_exif_orientation
from .images import ImageReader

if TYPE_CHECKING:
    import av
    from av.video.reformatter import VideoReformatter

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".avi", ".mkv", ".webm", ".m4v", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
    *(".wmv", ".asf", ".flv", ".3gp", ".ogv", ".mxf", ".vob", ".dv", ".h264", ".h265", ".mjpeg"),
)

_DEFAULT_FRAME_RATE = 25
_TIME_BASE = Fraction(1, 90_000)
_BT601_COLORSPACE = 6
_MATROSKA_FORMAT_NAME = "matroska,webm"
_MAX_AUDIO_DELAY_SECONDS = 0.25
"""The seconds that an audio encoder's delay may add to the declared duration."""
# PyAV can crash if a codec logs while another thread changes the log level.
_LOG_LEVEL_LOCK = threading.Lock()
# The EXIF orientation for the signs of a display matrix's first two rows and columns.
_ORIENTATIONS: dict[tuple[int, ...], int] = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


class Frame(NamedTuple):
    """Upright (H, W, 3) uint8 pixels in BGR order, with their timestamp and duration in seconds."""

    pixels: np.ndarray
    timestamp: Fraction
    duration: Fraction

    def convert_pixels(self, reader: ImageReader) -> np.ndarray:
        """Return the pixels as ``reader`` would read them from an image file."""
        is_gray = reader.color_type == "grayscale"
        return cv2.cvtColor(self.pixels, cv2.COLOR_BGR2GRAY) if is_gray else self.pixels


def read_frames(
    path: str | Path, reader: ImageReader | None = None, stride: int = 1
) -> Generator[Frame]:
    """Yield each frame of a video once, also at a variable frame rate.

    Args:
        path: The file.
        reader: Its ``value_range`` and ``alpha`` apply to 16-bit and transparent frames. If it
            reads ``bands``, the pixels are those bands.
        stride: Yield only every ``stride``-th frame, from the first, with a longer duration.

    Raises:
        InputError: The file is corrupt or truncated, or its frames exceed ``MAX_PIXELS``.
    """
    import av

    reader, frame_count = reader or ImageReader(), 0
    reader = reader if reader.band_ranges else replace(reader, color_type="color")
    try:
        # Only a descriptor: FFmpeg would parse a name as a URL, and PyAV requires it to be UTF-8.
        with (
            open(path, "rb") as named_file,
            open(named_file.fileno(), "rb", closefd=False) as file,
            _call_demuxer(lambda: av.open(file, "r")) as container,
        ):
            for frame in _convert_frames(path, container, reader, stride):
                yield frame
                frame_count += stride
    except (av.FFmpegError, OSError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path} after {frame_count} frames ({cause}). Copy or export it again."
        ) from error
    if not frame_count:
        raise InputError(f"{path} contains no video frames. Replace or remove the file.")


@contextmanager
def open_video_writer(path: str | Path) -> Iterator[Callable[[Frame], None]]:
    """Yield a function that appends a frame to an H.264 MP4 file, which is written atomically."""
    import av

    with atomic_write(path) as file, av.open(file, "w", format="mp4") as container:
        # Without B-frames, the container's duration is correct at a variable frame rate too.
        stream = container.add_stream("libx264", options={"preset": "veryfast", "bf": "0"})
        encoder, last_pts = stream.codec_context, -1

        def write_frame(frame: Frame) -> None:
            nonlocal last_pts
            if last_pts < 0:
                encoder.height, encoder.width = frame.pixels.shape[:2]
                # Chroma subsampling needs even sizes.
                encoder.pix_fmt = "yuv444p" if (encoder.height | encoder.width) % 2 else "yuv420p"
                encoder.colorspace = _BT601_COLORSPACE
                encoder.framerate = Fraction(1, frame.duration)
                encoder.time_base = _TIME_BASE
            video_frame = av.VideoFrame.from_ndarray(frame.pixels, format="bgr24")
            last_pts = max(round(frame.timestamp / _TIME_BASE), last_pts + 1)
            video_frame.pts, video_frame.time_base = last_pts, _TIME_BASE
            with _LOG_LEVEL_LOCK:
                container.mux(stream.encode(video_frame))

        yield write_frame
        container.mux(stream.encode())


def _call_demuxer[T](function: Callable[[], T]) -> T:
    """Call ``function``, and raise ``EOFError`` if the Matroska demuxer logs an error.

    That demuxer skips corrupt data without returning an error code.
    """
    from av import logging

    with _LOG_LEVEL_LOCK:
        level, skips_repeated = logging.get_level(), logging.get_skip_repeated()
        logging.set_level(logging.ERROR)
        logging.set_skip_repeated(False)
        try:
            with logging.Capture() as records:
                result = function()
        finally:
            logging.set_level(level)
            logging.set_skip_repeated(skips_repeated)
    if any(source == _MATROSKA_FORMAT_NAME for _, source, _ in records):
        raise EOFError("its container is corrupt or truncated")
    return result


def _convert_frames(
    path: str | Path, container: "av.container.InputContainer", reader: ImageReader, stride: int
) -> Iterator[Frame]:
    from av import VideoStream
    from av.video.reformatter import VideoReformatter

    stream = container.streams.best("video")
    if not isinstance(stream, VideoStream):
        return
    if stream.codec_context is None:
        raise InputError(f"{path} has a codec that FFmpeg cannot decode. Export it as H.264.")
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > MAX_PIXELS:
        raise InputError(
            f"The frames of {path} are {width}x{height}, over {MAX_PIXELS:,} pixels. Resize them."
        )
    duration = 1 / _to_fraction(stream.guessed_rate or _DEFAULT_FRAME_RATE)
    reformatter, timestamp = VideoReformatter(), -duration
    for index, frame in enumerate(_decode_stream(container, stream, duration)):
        # AVI stores no presentation timestamps, and FFmpeg's are out of order with B-frames.
        ticks = frame.dts if container.format.name == "avi" else frame.pts
        if index == 0:
            orientation, first_ticks = _get_orientation(frame), ticks or 0
        if ticks is None:
            timestamp += duration
        else:
            timestamp = (ticks - first_ticks) * _to_fraction(stream.time_base)
        if index % stride == 0:
            pixels = _convert_pixels(path, frame, reformatter, reader)
            yield Frame(apply_exif_orientation(pixels, orientation), timestamp, stride * duration)


def _convert_pixels(
    path: str | Path, frame: "av.VideoFrame", reformatter: "VideoReformatter", reader: ImageReader
) -> np.ndarray:
    """Convert ``frame`` as ``reader`` converts an image of the same pixel format."""
    components = frame.format.components
    has_alpha, is_gray = components[-1].is_alpha, len(components) == 1
    # Only 16-bit gray and RGB can contain data of an undeclared, smaller bit depth.
    if components[0].bits == 16 and (frame.format.is_rgb or len(components) < 3):
        pixel_format = "gray16le" if is_gray else "rgba64le" if has_alpha else "rgb48le"
    elif reader.band_ranges and is_gray and 8 < components[0].bits < 16:
        pixel_format = f"gray{components[0].bits}le"
    else:
        pixel_format = "bgra" if has_alpha else "bgr24"
    pixels = reformatter.reformat(frame, format=pixel_format).to_ndarray()
    if pixel_format.startswith("rgb"):
        pixels = pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
    header = ImageHeader(frame.width, frame.height, 1, "video", False, has_alpha)
    return reader.convert_pixels(path, header, pixels)


def _decode_stream(
    container: "av.container.InputContainer", stream: "av.VideoStream", frame_duration: Fraction
) -> "Iterator[av.VideoFrame]":
    """Decode ``stream``, and raise ``EOFError`` if the file has less data than it declares."""
    # The indices of MP4 and MOV files locate each frame.
    data_end = max((entry.pos + entry.size for entry in stream.index_entries), default=0)
    if container.size is not None and data_end > container.size:
        raise EOFError(
            f"it is truncated: the index ends at byte {data_end}, but the size is {container.size}"
        )
    end_time = 0.0  # of all streams, since the audio may be longer than the video
    packets = container.demux()
    # Frame threads decode between calls, and crash PyAV if they log while its log level changes.
    if container.format.name == _MATROSKA_FORMAT_NAME:
        stream.codec_context.thread_type = "SLICE"
        packets = iter(partial(_call_demuxer, partial(next, packets, None)), None)
    else:
        stream.codec_context.thread_type = "AUTO"
    for packet in packets:
        if (pts := packet.dts if packet.pts is None else packet.pts) is not None:
            end_time = max(end_time, (pts + (packet.duration or 0)) * float(packet.time_base))
        if packet.stream is stream:
            frames = [] if packet.is_corrupt else stream.decode(packet)
            if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
                raise EOFError("a frame is corrupt or truncated")
            yield from frames
    declared_duration = _get_declared_duration(container, stream)
    tolerance = 1.5 * frame_duration + (_MAX_AUDIO_DELAY_SECONDS if container.streams.audio else 0)
    if end_time < declared_duration - tolerance:
        raise EOFError(f"it is truncated at {end_time:.2f} of {declared_duration:.2f} seconds")


def _get_declared_duration(
    container: "av.container.InputContainer", stream: "av.VideoStream"
) -> float:
    """Return the seconds that an AVI, MKV or WebM header declares, or 0."""
    if container.format.name == "avi":  # FFmpeg scales `duration` down to the file's size
        return stream.frames * float(_to_fraction(stream.time_base))
    is_declared = container.format.name == _MATROSKA_FORMAT_NAME and stream.duration is None
    return (container.duration or 0) / 1e6 if is_declared else 0


def _get_orientation(frame: "av.VideoFrame") -> int:
    if (side_data := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
    return _ORIENTATIONS.get(tuple(np.sign(matrix[:2, :2]).ravel().tolist()), 1)


def _to_fraction(value: "av.AVRational | int") -> Fraction:
    return Fraction(value.numerator, value.denominator)
