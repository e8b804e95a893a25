import tracemalloc
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import save_image

from mmseg_advstyle.adaptation.frame_selection import select_frames
from mmseg_advstyle.data.images import ImageReader
from mmseg_advstyle.data.video import Frame, open_video_writer
from mmseg_advstyle.errors import InputError

OUTPUT = Path("output")


def make_scene(seed):
    colors = np.random.default_rng(seed).integers(40, 216, (6, 8, 3), np.uint8)
    return cv2.resize(colors, (128, 96))


def write_video(path, images):
    pytest.importorskip("av")
    with open_video_writer(path) as write_frame:
        for index, image in enumerate(images):
            write_frame(Frame(image, Fraction(index, 25), Fraction(1, 25)))


def select(*sources, max_count=100):
    return select_frames(sources, OUTPUT, ImageReader(), max_count)


def test_select_frames_drops_duplicates_and_blanks_but_keeps_a_small_new_object():
    with_object = make_scene(0)
    with_object[40:46, 60:64] = 255
    noisy = (make_scene(0) + np.random.default_rng(0).normal(0, 4, (96, 128, 3))).astype(np.uint8)
    images = [make_scene(0), make_scene(1), noisy, np.zeros_like(noisy), with_object]
    for name, image in zip("abcde", images):
        save_image(Path(f"frames/{name}.PNG"), image)
    Path("frames/broken.jpg").write_bytes(b"not an image")
    Path("frames/notes.txt").touch()
    manifest = select("frames")
    assert [frame.name for frame in manifest.frames] == ["a.PNG", "b.PNG", "e.PNG"]
    assert manifest.counts == dict(found=5, blank=1, duplicate=1)
    assert len(manifest.failures) == 1 and "broken.jpg" in manifest.failures[0]
    assert [path.name for path in OUTPUT.iterdir()] == [manifest.filename]


def test_select_frames_spreads_the_limit_over_a_video_and_stores_only_those():
    write_video("a.mp4", [make_scene(index // 2) for index in range(40)])
    manifest = select("a.mp4", max_count=6)
    assert [frame.name for frame in manifest.frames] == [f"a.mp4#{i}" for i in range(0, 40, 8)]
    assert sorted(OUTPUT.rglob("*.jpg")) == [OUTPUT / frame.path for frame in manifest.frames]
    stored = ImageReader().read_image(OUTPUT / manifest.frames[1].path)
    assert np.abs(stored.astype(int) - make_scene(4)).mean() < 4


def test_select_frames_decodes_again_only_after_a_change(monkeypatch):
    save_image(Path("frames/a.png"), make_scene(0))
    manifest = select("frames")
    with monkeypatch.context() as patch:
        patch.delattr(ImageReader, "read_image")
        assert select("frames") == manifest
    save_image(Path("frames/a.png"), make_scene(1))
    assert select("frames").filename != manifest.filename


def test_select_frames_retains_no_pixels():
    for index in range(400):
        cv2.imwrite(f"{index:03d}.bmp", make_scene(index))
    tracemalloc.start()
    manifest = select(".", max_count=400)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(manifest.frames) == 400 and peak < 200 * make_scene(0).nbytes


def test_select_frames_rejects_black_frames():
    for index in range(3):
        save_image(
            Path(f"frames/{index}.png"), np.random.randint(2, size=(96, 128), dtype=np.uint8)
        )
    with pytest.raises(InputError, match="frames: all 3 frames are blank"):
        select("frames")
