import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from mmseg_advstyle.data.images import ImageReader
from mmseg_advstyle.data.video import Frame, open_video_writer, read_frames
from mmseg_advstyle.errors import InputError

av = pytest.importorskip("av")

CODECS = {"a.avi": "mjpeg", "b.avi": "mpeg4", "a.mkv": "libx264", "a.webm": "libvpx"}
CODECS |= {"a.mp4": "libx264", "a.mpg": "mpeg2video"}


def make_pixels(index, height=32, width=48):
    pixels = np.random.default_rng(index).integers(90, 130, (height, width, 3), np.uint8)
    pixels[:8, :16] = 250, 120, 30
    return pixels


def write_video(path, indices=range(30), rotation=None, audio_seconds=0, codec=None, **options):
    options |= {"movflags": "faststart"} if path.endswith(".mp4") else {}
    codec = codec or CODECS[path]
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 25, width=48, height=32)
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        if rotation:
            stream.set_display_rotation(*rotation)
        if audio_seconds:
            audio = container.add_stream("aac", 8000, layout="mono")
            silence = np.zeros((1, 8000 * audio_seconds), np.float32)
            audio_frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            audio_frame.sample_rate, audio_frame.pts = 8000, 0
            container.mux(audio.encode(audio_frame) + audio.encode())
        for index in indices:
            frame = av.VideoFrame.from_ndarray(make_pixels(index), format="bgr24")
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path(path)


def write_lossless_video(pixels, pixel_format, codec, stored_format):
    with av.open("a.mov" if codec == "png" else "a.mkv", "w") as container:
        stream = container.add_stream(codec, 25, width=48, height=32, pix_fmt=stored_format)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format=pixel_format)))
        container.mux(stream.encode())
        return container.name


@pytest.mark.parametrize("path", CODECS)
def test_read_frames_keeps_a_variable_frame_rate(path):
    indices = [0, 1, 2, 3, 20, 21, 50, 51]
    frames = list(read_frames(write_video(path, indices)))
    assert len(frames) == len(indices)
    if path != "a.mpg":  # which stores the timestamps of only some frames
        assert [frame.timestamp * 25 for frame in frames] == indices


@pytest.mark.parametrize("path", ["a.mkv", "a.mp4"])
def test_read_frames_accepts_longer_audio(path):
    assert len(list(read_frames(write_video(path, range(10), audio_seconds=2)))) == 10


@pytest.mark.parametrize("path", list(CODECS)[:-1])
@pytest.mark.parametrize("zero_fill", [False, True])
@pytest.mark.parametrize("fraction", [0.0, 0.6, 0.85])
def test_read_frames_rejects_a_truncated_file(path, fraction, zero_fill):
    size = write_video(path, range(60)).stat().st_size
    os.truncate(path, int(size * fraction))
    if zero_fill:
        os.truncate(path, size)
    with pytest.raises(InputError, match=f"Cannot read {path}"):
        list(read_frames(path))


@pytest.mark.parametrize("path", ["a.mkv", "a.webm", "a.mp4", "a.avi"])
def test_read_frames_keeps_the_log_level_while_frame_threads_run(path, monkeypatch):
    write_video(path)
    containers, thread_types, open_container = [], set(), av.open

    def open_and_record(*args):
        containers.append(open_container(*args))
        return containers[-1]

    def record_thread_type(level):
        thread_types.update(c.streams.video[0].thread_type.name for c in containers)

    monkeypatch.setattr(av, "open", open_and_record)
    frames = read_frames(path)
    next(frames)
    monkeypatch.setattr(av.logging, "set_level", record_thread_type)
    assert len(list(frames)) == 29 and thread_types <= {"SLICE"}


@pytest.mark.parametrize("path", ["a.avi", "a.mp4", "a.webm"])
def test_read_frames_rejects_a_file_truncated_between_frames(path):
    with av.open(write_video(path, range(60))) as container:
        offsets = [packet.pos for packet in container.demux() if packet.size]
    os.truncate(path, offsets[-3])
    with pytest.raises(InputError, match="truncated"):
        list(read_frames(path))


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirror", [False, True])
def test_read_frames_applies_the_display_matrix(degrees, mirror):
    (stored,) = read_frames(write_video("a.mp4", [0]))
    (displayed,) = read_frames(write_video("a.mp4", [0], rotation=(degrees, mirror)))
    expected = np.rot90(stored.pixels, degrees // 90)
    assert np.array_equal(displayed.pixels, expected[:, ::-1] if mirror else expected)


@pytest.mark.parametrize("size", [(32, 48), (33, 47)])
def test_video_writer_keeps_size_color_and_timestamps(size):
    path = os.fsdecode(b"take:1 caf\xe9.mp4")
    timestamps = [Fraction(index, 10) for index in (0, 1, 7, 8)]
    with open_video_writer(path) as write_frame:
        for timestamp in timestamps:
            write_frame(Frame(make_pixels(0, *size), timestamp, Fraction(1, 10)))
    frames = list(read_frames(path))
    assert [frame.timestamp for frame in frames] == timestamps
    assert frames[-1].pixels.shape == (*size, 3)
    np.testing.assert_allclose(frames[-1].pixels[:6, :14].mean((0, 1)), (250, 120, 30), atol=8)


@pytest.mark.parametrize("formats", [("gray16le", "gray16le"), ("rgb48le", "gbrp16le")], ids=str)
def test_read_frames_applies_value_range_to_16_bits(formats):
    expected = make_pixels(0)[..., [0, 0, 0] if formats[0] == "gray16le" else [0, 1, 2]]
    pixels = expected[..., 0] if formats[0] == "gray16le" else expected[..., ::-1]
    path = write_lossless_video(pixels.astype(np.uint16) * 16, formats[0], "ffv1", formats[1])
    with pytest.raises(InputError, match=r"value_range=\(0, 4095\)"):
        list(read_frames(path))
    (frame,) = read_frames(path, ImageReader(value_range=(0, 4095)))
    assert np.array_equal(frame.pixels, expected)


def test_read_frames_composites_transparent_frames():
    pixels = np.zeros((32, 48, 4), np.uint8)
    pixels[8:16, :, 3] = 255
    (frame,) = read_frames(write_lossless_video(pixels, "rgba", "png", "rgba"))
    assert np.array_equal(frame.pixels, 255 - pixels[..., [3, 3, 3]])


@pytest.mark.parametrize("corruption", ["zeros", "truncation"])
def test_read_frames_rejects_a_corrupt_webm_without_a_duration(corruption):
    path = write_video("a.webm", range(60), live="1", cluster_time_limit="200")
    assert len(list(read_frames(path))) == 60
    content = path.read_bytes()
    start = len(content) // 2
    tail = bytes(1000) + content[start + 1000 :] if corruption == "zeros" else b""
    path.write_bytes(content[:start] + tail)
    for _ in range(2):  # PyAV drops a repeated log message by default
        with pytest.raises(InputError, match="container is corrupt or truncated"):
            list(read_frames(path))


def test_read_frames_orders_the_timestamps_of_b_frames_in_avi():
    frames = read_frames(write_video("a.avi", range(12), codec="libx264"))
    assert [frame.timestamp * 25 for frame in frames] == list(range(12))
