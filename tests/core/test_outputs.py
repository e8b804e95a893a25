"""Atomic writes, locks and output reservation."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from file_limits import limit_file_size
from PIL import Image

from mmseg_advstyle.core.filesystem import atomic_write, write_text
from mmseg_advstyle.core.locks import lock_directory
from mmseg_advstyle.core.outputs import reserve_output_file, reserve_outputs, write_new_file
from mmseg_advstyle.errors import InputError, LockError, WriteError

FORK_CONTEXT = multiprocessing.get_context("fork")
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)


def write_outputs(text, directory="out", **arguments):
    with reserve_outputs(directory, files=["a.txt"], directories=["masks"], **arguments) as path:
        write_text(path / "a.txt", text)
        write_text(path / "masks" / f"{text}.txt", text)


@pytest.mark.parametrize(
    "write",
    [
        lambda file: file.write(b"x" * 700),
        lambda file: np.save(file, NOISE_IMAGE),
        lambda file: torch.save(torch.from_numpy(NOISE_IMAGE), file),
        lambda file: Image.fromarray(NOISE_IMAGE).save(file, "jpeg"),
    ],
)
def test_atomic_write_reports_a_full_disk_and_keeps_the_old_file(write):
    write_text("file", "old")
    with (
        pytest.raises(WriteError, match="Cannot write file: File too large"),
        limit_file_size(600),
        atomic_write("file") as file,
    ):
        write(file)
    assert os.listdir() == ["file"] and Path("file").read_text() == "old"


def test_atomic_write_propagates_read_error():
    with pytest.raises(FileNotFoundError), atomic_write("file") as file:
        file.write(Path("missing").read_bytes())
    assert os.listdir() == []


def test_reserve_outputs_archives_every_earlier_result(capsys):
    write_text("out/notes.txt", "user text")
    for text in "123":
        write_outputs(text)
    assert [path.name for path in Path("out/masks").glob("*.txt")] == ["3.txt"]
    assert sorted(path.read_text() for path in Path("out/previous").glob("*/a.txt")) == ["1", "2"]
    assert Path("out/notes.txt").read_text() == "user text"
    assert capsys.readouterr().err.count("Moved a.txt, masks to out/previous/") == 2


@pytest.mark.parametrize("name", ["a.txt", "masks/image.png", "masks"])
def test_reserve_outputs_refuses_a_foreign_file(name):
    write_text(f"out/{name}", "user text")
    with pytest.raises(InputError, match="did not make"):
        write_outputs("1")
    assert [p for p in Path("out").rglob("*") if p.is_file()] == [Path("out", name)]


def test_reserve_outputs_refuses_an_edited_result():
    write_outputs("1")
    write_text("out/a.txt", "2")
    with pytest.raises(InputError, match="edited"):
        write_outputs("3")
    assert Path("out/masks/1.txt").exists()


@pytest.mark.parametrize("source", ["out/a.txt", "out/masks/1.txt", "out", "link/1.txt", "."])
def test_reserve_outputs_refuses_an_input(source):
    write_outputs("1")
    Path("link").symlink_to("out/masks")
    with pytest.raises(InputError, match="overlaps the input"):
        write_outputs("2", inputs=[source])
    write_outputs("3", inputs=["out/masks2", "out/a.txt.bak"])


def test_reserve_output_file_archives_a_default_output_of_an_earlier_release():
    write_text("work_dirs/export/weights.pth", "old")
    with reserve_output_file("work_dirs/export/weights.pth") as path:
        write_text(path, "new")
    assert next(Path("work_dirs/export/previous").glob("*/weights.pth")).read_text() == "old"


def test_reserve_outputs_nests_without_archiving():
    with reserve_outputs("out", files=["a.txt"], directories=["masks"]):
        write_outputs("1")
        write_outputs("2")
    assert not Path("out/previous").exists()


def test_write_new_file_keeps_an_existing_file():
    write_new_file("config.py", b"1")
    with pytest.raises(InputError, match="exists already"):
        write_new_file("config.py", b"2")
    assert os.listdir() == ["config.py"] and Path("config.py").read_bytes() == b"1"


def test_reserve_outputs_excludes_another_thread():
    with reserve_output_file("out/a.txt"), ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(write_outputs, "1").exception(), LockError)


def test_lock_directory_is_released_on_sigkill_despite_forked_worker():
    receiver, sender = FORK_CONTEXT.Pipe()

    def hold_lock():
        with lock_directory("w"):
            if os.fork() == 0:
                sender.send(os.getpid())
            time.sleep(60)
            os._exit(0)

    process = FORK_CONTEXT.Process(target=hold_lock)
    process.start()
    assert receiver.poll(30)
    worker_pid = receiver.recv()
    try:
        with pytest.raises(LockError, match="Another process is using w"), lock_directory("w"):
            pass
        process.kill()
        process.join()
        with lock_directory("w") as is_new:
            assert is_new
    finally:
        process.kill()
        os.kill(worker_pid, signal.SIGKILL)
    assert os.listdir("w") == []
