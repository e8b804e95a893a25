from itertools import chain

import pytest

from mmseg_advstyle.data.streams import list_path_batches, poll_directory, read_path_batches
from mmseg_advstyle.errors import InputError


def test_read_path_batches_strips_the_bom_and_line_ends():
    lines = [b"\xef\xbb\xbfa b.png\r\n", b"\n", b"c.png"]
    assert list(chain(*read_path_batches(lines, 8))) == ["a b.png", "c.png"]


def test_poll_directory_yields_each_new_file_once(tmp_path):
    batches = poll_directory(tmp_path, 8, interval=0.01)
    for name in ("b.png", "a.png"):
        (tmp_path / name).touch()
        assert next(batches) == (str(tmp_path / name),)


def test_list_path_batches_sorts_images_and_rejects_an_empty_directory(tmp_path):
    with pytest.raises(InputError, match="Found no images"):
        list_path_batches(tmp_path, 2)
    for name in ("c.png", "a.JPG", "b.png", "notes.txt"):
        (tmp_path / name).touch()
    assert list(list_path_batches(".", 2)) == [("./a.JPG", "./b.png"), ("./c.png",)]
