import os
from itertools import permutations
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest
from support import make_random_image, save_image

from mmseg_advstyle.classification import ClassFolder
from mmseg_advstyle.data.class_names import (
    ClassIndex,
    are_same_classes,
    resolve_class_merges,
    select_scored_classes,
)
from mmseg_advstyle.data.discovery import (
    describe_directory,
    format_unsupported_files_warning,
    walk_files,
)
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.folder import SegFolder
from mmseg_advstyle.segmentation.datasets.label_map_files import parse_label_map
from mmseg_advstyle.signs.datasets.base import SignFolder
from mmseg_advstyle.signs.datasets.images import Letterbox

CLASSES = ["soil", "sugar beet"]
LABEL = np.array([[0, 1]], np.uint8)
COMPOSED, DECOMPOSED = "caf\u00e9", normalize("NFD", "caf\u00e9")


def parse_label_map_text(tmp_path, text, classes=CLASSES):
    (tmp_path / "map.csv").write_text(text, encoding="utf-8")
    return parse_label_map(tmp_path / "map.csv", classes)


def list_keys(root, **settings):
    dataset = SegFolder(root, name="data", serialize_data=False, **settings)
    keys = [dataset.get_data_info(index)["key"] for index in range(len(dataset))]
    return keys, dataset.metainfo["domains"]["data"]["expected"]


def test_walk_files_continues_after_symbolic_link_cycles(tmp_path):
    Path("a.png").touch()
    Path("self.png").symlink_to("self.png")
    Path("parent").symlink_to(tmp_path)
    assert sorted(dict(walk_files(tmp_path))) == ["a.png", "self.png"]
    assert describe_directory(".") == ". holds a.png, parent/, self.png"


def test_walk_files_reports_an_unreadable_directory(monkeypatch):
    Path("locked").mkdir()
    Path("a.png").touch()
    scandir, failures = os.scandir, []

    def mock_scandir(path):  # file modes do not restrict root
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", mock_scandir)
    assert list(dict(walk_files(".", failures.append))) == ["a.png"]
    assert len(failures) == 1 and "locked: Permission denied" in failures[0]
    for arguments in ((".",), ("locked", failures.append)):
        with pytest.raises(InputError, match="locked: Permission denied"):
            list(walk_files(*arguments))


def test_unsupported_files_warning_counts_raw_and_other_formats():
    names = ["a.CR2", "b.nef", "c.exr", "d.tga", "e.pnm", "notes.txt"]
    assert "4 image(s) of other formats, such as a.CR2" in format_unsupported_files_warning(names)


@pytest.mark.parametrize(("stored", "configured"), permutations([COMPOSED, DECOMPOSED]))
def test_segmentation_matches_both_unicode_forms(tmp_path, stored, configured):
    for name in ("a", f"{stored}/{stored}"):
        save_image(tmp_path / f"{stored}/{name}.png", make_random_image(1, 2))
        save_image(tmp_path / f"labels/{name.replace(stored, configured)}_{stored}.png", LABEL)
    (tmp_path / "list.txt").write_text(f"{configured}/{configured}", encoding="utf-8")
    settings = dict(images=configured, label_tag=f"_{configured}")
    assert list_keys(tmp_path, **settings)[0] == ["a", f"{COMPOSED}/{COMPOSED}"]
    assert list_keys(tmp_path, split_file="list.txt", **settings) == ([f"{COMPOSED}/{COMPOSED}"], 1)
    assert list_keys(tmp_path, exclude=[f"{configured}/{configured}.png"], **settings)[0] == ["a"]
    classes = ["soil", stored]
    assert parse_label_map_text(tmp_path, f"7,{configured}", classes).ids[7] == 1
    assert select_scored_classes(classes, [configured], {}) == [stored]
    assert resolve_class_merges(classes, {"soil": configured}) == {"soil": stored}


@pytest.mark.parametrize(("stored", "configured"), permutations([COMPOSED, DECOMPOSED]))
def test_class_directories_match_both_unicode_forms(tmp_path, stored, configured):
    for name in ("stop", stored):
        save_image(tmp_path / name / "1.png", make_random_image())
    assert ClassFolder(tmp_path, classes=["stop", configured]).labels.tolist() == [0, 1]
    signs = SignFolder(tmp_path).read("train", ("stop", configured), Letterbox(16))
    assert signs.labels.tolist() == [1, 0]


def test_class_index_distinguishes_similar_listed_names():
    index = ClassIndex(["007", "7", "No_entry", "no entry", "08"])
    names = ["007", "7", "07", "NO_ENTRY", "No Entry", "no  entry", "8"]
    assert list(map(index.find_index, names)) == [0, 1, None, 2, 3, None, 4]
    assert are_same_classes(["Sea_lion", "07"], ["sea lion", "7"])
    assert not are_same_classes(["007", "7"], ["7", "007"])


def test_class_directories_keep_their_order_and_listed_names(tmp_path):
    for name in ("01", "02", "10"):
        save_image(tmp_path / name / "1.png", make_random_image())
    assert ClassFolder(tmp_path).metainfo["classes"] == ("01", "02", "10")
    save_image(tmp_path / "1/1.png", make_random_image())
    with pytest.raises(InputError, match="01 and 1 name one class"):
        ClassFolder(tmp_path)
    assert ClassFolder(tmp_path, classes=["1", "01", "02", "10"]).labels.tolist() == [0, 1, 2, 3]
