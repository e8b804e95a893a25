from pathlib import Path

import numpy as np
import pytest
from support import write_sample

from mmseg_advstyle.classification import ClassFolder
from mmseg_advstyle.data.discovery import SampleKeys
from mmseg_advstyle.data.sample_lists import read_image_list
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.folder import SegFolder

LABEL = np.array([[0, 1]], np.uint8)


def list_keys(root, **settings):
    dataset = SegFolder(root, name="data", serialize_data=False, **settings)
    keys = [dataset.get_data_info(index)["key"] for index in range(len(dataset))]
    return keys, dataset.metainfo["domains"]["data"]["expected"]


def read_split_text(text):
    Path("list.csv").write_text(text)
    return SampleKeys({key: f"{key}.png" for key in "abcde"}).read_split_file(Path("list.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "image_id\n00012\nmy image",
        "12\nmy image.png",
        "images/00012.png labels/00012.png\nmy image.png 1",
        ",name,split\n0,00012,train\n1,my image,train",
        '"00012";\n"my image";\n;',
    ],
)
def test_split_list_reads_the_name_column(tmp_path, text):
    for name in ("00012", "my image", "1", "other"):
        write_sample(tmp_path, name, LABEL)
    (tmp_path / "list.csv").write_text(text)
    assert list_keys(tmp_path, split_file="list.csv") == (["00012", "my image"], 2)


@pytest.mark.parametrize("dataset_class", [SegFolder, ClassFolder])
def test_dataset_rejects_a_list_of_several_splits(tmp_path, dataset_class):
    write_sample(tmp_path, "a", LABEL)
    (tmp_path / "list.csv").write_text("file,split\nimages/a.png,train\nimages/b.png,test")
    with pytest.raises(InputError, match="splits test, train together"):
        dataset_class(tmp_path, split_file="list.csv")


@pytest.mark.parametrize("suffix", ["", ".png"])
@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("name,split", "train eval"),
        ("name,split", "A B"),
        ("name,usage", "train dev test extra unlabeled"),
        ("name,is_train", "True False"),
        ("Bild,is_train", "1 0"),
        ("", "train unseen"),
    ],
)
def test_split_list_rejects_several_splits(header, values, suffix):
    rows = [f"{name}{suffix},{value}" for name, value in zip("abcde", values.split())]
    with pytest.raises(InputError, match="lists the splits"):
        read_split_text("\n".join([header, *rows]))
    if suffix:
        with pytest.raises(InputError, match="lists the splits"):
            read_image_list(Path("list.csv"), [suffix])


@pytest.mark.parametrize(
    ("header", "values"), [("name,class", "car train"), ("", "bus car train tram truck")]
)
def test_split_list_accepts_a_class_named_train(header, values):
    classes = dict(zip("abcde", values.split()))
    rows = [f"{name}.png,{value}" for name, value in classes.items()]
    assert read_split_text("\n".join([header, *rows])) == set(classes)


@pytest.mark.parametrize("text", ["a.png,b.png,c.png", "a.png b.png", "train,test\na.png,b.png"])
def test_split_list_rejects_several_samples_in_a_row(text):
    with pytest.raises(InputError, match="names several samples"):
        read_split_text(text)


def test_split_list_rejects_sections_of_several_splits():
    with pytest.raises(InputError, match="splits test, train together"):
        read_split_text("[train]\na\nb\n[test]\nc")
