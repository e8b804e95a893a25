import bz2
import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from classification_support import write_class_directories
from mmengine.dataset import default_collate
from scipy.io import savemat
from support import make_random_image, save_image

from mmseg_advstyle.benchmark.classification import write_digits
from mmseg_advstyle.classification import MNIST, MNISTM, PACS, SVHN, USPS, ClassFolder, SynthDigits
from mmseg_advstyle.classification.data_check import ClassificationDataChecker
from mmseg_advstyle.classification.datasets import label_collate
from mmseg_advstyle.data.domains import list_data_directories
from mmseg_advstyle.data.multi_domain import MultiDomainDataset
from mmseg_advstyle.errors import InputError

RESIZE_PIPELINE = [dict(type="Resize", scale=8, backend="pillow"), dict(type="PackInputs")]


def list_sample_names(dataset):
    return [dataset.get_sample_name(index) for index in range(len(dataset))]


def test_mnist_reads_compressed_and_plain_files(tmp_path):
    write_digits(tmp_path / "a", 6)
    (tmp_path / "b/MNIST/raw").mkdir(parents=True)
    for file in (tmp_path / "a").iterdir():
        name = file.stem.replace("-idx", ".idx").upper()
        (tmp_path / "b/MNIST/raw" / name).write_bytes(gzip.decompress(file.read_bytes()))
    compressed, truncated = MNIST("a", split="train"), MNIST("b", split="train", max_samples=4)
    assert truncated.labels.tolist() == compressed.labels[:4].tolist()
    assert torch.equal(compressed[3]["inputs"], truncated[3]["inputs"])
    assert compressed[3]["inputs"].shape == (3, 28, 28)

    file = tmp_path / "a/train-images-idx3-ubyte.gz"
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte.gz .* Download it again"):
        MNIST("a", split="train")
    with pytest.raises(InputError, match=r"Looked for t10k-images.* a holds train-"):
        MNIST("a")


@pytest.mark.parametrize(
    ("dataset_class", "prefix", "zero_label"), [(SVHN, "", 10), (SynthDigits, "synth_", 0)]
)
def test_svhn_reads_label_ten_as_zero(dataset_class, prefix, zero_label):
    images = np.stack([make_random_image(32, 32), make_random_image(32, 32)[::-1]], 3)
    savemat(f"{prefix}test_32x32.mat", dict(X=images, y=np.array([[zero_label], [9]])))
    dataset = dataset_class(".")
    assert dataset.labels.tolist() == [0, 9]
    assert np.array_equal(dataset.read_image(1), images[..., ::-1, 1])
    savemat(f"{prefix}test_32x32.mat", dict(X=images, y=np.array([[11], [9]])))
    with pytest.raises(InputError, match="one digit for each"):
        dataset_class(".")


def test_usps_converts_libsvm_labels_and_pixels():
    Path("usps.t.bz2").write_bytes(bz2.compress(b"\xef\xbb\xbf1 1:-1 2:1 18:0.5 \r\n10 256:-1\n"))
    dataset = USPS(".")
    assert dataset.labels.tolist() == [0, 9]
    assert dataset.read_image(0)[:2, :2, 0].tolist() == [[0, 255], [128, 191]]


def test_usps_reads_hdf5_file():
    pytest.importorskip("pyfive")
    # Written by h5py: test/data is np.eye(2, 256), and test/target is [0, 9].
    shutil.copy(Path(__file__).with_name("usps.h5"), ".")
    dataset = USPS(".")
    assert dataset.labels.tolist() == [0, 9] and dataset.read_image(1)[0, :2, 0].tolist() == [
        0,
        255,
    ]


@pytest.mark.parametrize(
    "text",
    [
        "0.png 7\n1.png 0\n",
        '\ufefffile;label\r\n"1.PNG";0.0\r\n\r\n;\r\nmnist_m_test\\0.png;7\r\n',
        "7\t0.png\n0\t1.png",
    ],
)
def test_mnist_m_reads_label_file_variants(text, tmp_path):
    for name in ("mnist_m_test/0", "mnist_m_test/1", "mnist_m_train/0"):
        save_image(tmp_path / f"{name}.png", make_random_image())
    Path("mnist_m_test_labels.txt").write_text(text, encoding="utf-8")
    dataset = MNISTM(".")
    assert (list_sample_names(dataset), dataset.labels.tolist()) == (["0.png", "1.png"], [7, 0])
    assert "mnist_m_test" in dataset[0]["data_samples"].img_path
    Path("mnist_m_test_labels.txt").write_text("0.png 7\n1.png 10\n")
    with pytest.raises(InputError, match="line 2"):
        MNISTM(".")


def test_pacs_without_lists_holds_out_every_tenth_image(pacs):
    complete, train, val = (PACS(pacs, domain="photo", split=s) for s in ("all", "train", "val"))
    assert sorted(list_sample_names(train) + list_sample_names(val)) == list_sample_names(
        complete
    ) and val.labels.tolist() == [*range(7)]


@pytest.mark.parametrize("first_label", [0, 1])
def test_pacs_follows_split_lists_but_not_their_labels(first_label, pacs, tmp_path):
    shutil.copytree(pacs / "photo", tmp_path / "PACS/kfold/photo")
    shutil.copytree(pacs / "sketch", tmp_path / "PACS/dct2_images/photo")
    (split_directory := tmp_path / "Train val splits").mkdir()
    (split_directory / "photo_train_kfold.txt").write_text(
        f"photo/dog/pic_001.png {first_label}\r\nPhoto\\Person\\pic_002.png {first_label + 6}\r\n"
        f"photo/dog/gone.png {first_label}\r\n"
    )
    train = PACS(tmp_path, domain="photo", split="train")
    assert train.labels.tolist() == [0, 6] and "kfold" in train.sample_index.images[0]
    assert train.metainfo["domains"]["photo"]["expected"] == 3
    assert train.sample_index.notes == ["lacks 1 images of its list, such as photo/dog/gone.png."]
    assert len(PACS(tmp_path, domain="photo", split="val")) == 68  # with one list, the rest
    (split_directory / "photo_crossval_kfold.txt").write_text("photo/horse/pic_001.png 5\n")
    assert list_sample_names(PACS(tmp_path, domain="photo", split="val")) == ["horse/pic_001.png"]
    (split_directory / "photo_crossval_kfold.txt").write_text("photo/dog/pic_001.png 1\n")
    with pytest.raises(InputError, match="in both the training and the validation list"):
        PACS(tmp_path, domain="photo", split="val")


def test_class_folder_matches_directories_by_name(tmp_path):
    write_class_directories(tmp_path / "a", ["ant", "bee", "sea lion"], 1)
    write_class_directories(tmp_path / "b", ["Sea_Lion", "ANT", ".cache"], 1)
    (tmp_path / "b/ANT/Thumbs.db").write_text("metadata")
    domains = {name: dict(type="ClassFolder", data_root=name) for name in "ab"}
    with pytest.raises(InputError, match="Give both one list as `classes`"):
        MultiDomainDataset(domains)
    domain_defaults = dict(classes=["ant", "bee", "sea lion"])
    combined = MultiDomainDataset(domains, shared=domain_defaults)
    samples = [combined[index]["data_samples"] for index in range(len(combined))]
    assert [(s.domain, int(s.gt_label)) for s in samples[2:]] == [("a", 2), ("b", 0), ("b", 2)]

    write_class_directories(tmp_path / "b", ["wasp"], 1)
    with pytest.raises(InputError, match=r"b has the subdirectories \['wasp'\]"):
        MultiDomainDataset(domains, shared=domain_defaults)
    assert len(ClassFolder("b", skip=["wasp"], **domain_defaults)) == 2
    with pytest.raises(InputError, match="a directory of images for each class"):
        ClassFolder("a/ant")


def test_class_folder_split_file_matches_special_characters(tmp_path):
    expected = ["dog/1.png (2).png", "dog/a, b.png", "dog/cafe\u0301.png", "women's/1.png"]
    for name in (*expected, "dog/1.png", "dog/2.png"):
        save_image(tmp_path / name, make_random_image())
    Path("list.txt").write_text(
        'dog/1.png (2).png 0\n0,"dog/a, b.png"\nDog\\Caf\u00e9.png\n/data/women\'s/1.png;1\n'
        "hot dog/2.png 2\n",
        encoding="utf-8",
    )
    dataset = ClassFolder(".", split_file="list.txt")
    assert list_sample_names(dataset) == expected and dataset.labels.tolist() == [0, 0, 0, 1]
    assert dataset.sample_index.notes == ["lacks 1 images of its list, such as hot dog/2.png."]


def test_class_folder_reports_unsupported_formats(tmp_path):
    write_class_directories(tmp_path / "a", ["ant", "bee", "old"], 1)
    for name in ("ant/x.avif", "bee/IMG_1.HEIC", "bee/notes.txt", "old/x.gif"):
        Path("a", name).touch()
    (note,) = ClassFolder("a", skip=["old"]).sample_index.notes
    assert "2 image(s)" in note and "such as ant/x.avif." in note
    Path("a/ant/pic_000.png").unlink()
    with pytest.raises(InputError, match=r"for each class, .* ant/x.avif. Convert"):
        ClassFolder("a", skip=["old"])


def test_class_folder_rejects_split_directories(tmp_path):
    for split in ("Train", "val"):
        write_class_directories(tmp_path / "a" / split, ["car", "train"], 1)
    with pytest.raises(InputError, match="look like splits: Train, val"):
        ClassFolder("a")
    assert ClassFolder("a", classes=["train", "val"]).labels.tolist() == [0, 0, 1, 1]
    assert ClassFolder("a/val").metainfo["classes"] == ("car", "train")


def test_class_folder_root_is_a_data_directory(tmp_path):
    write_class_directories(tmp_path / "a", ["ant", "bee"], 1)
    assert list_data_directories(ClassFolder("a")) == ["a", "a/ant", "a/bee"]


def test_check_samples_finds_truncated_uncached_image(tmp_path):
    write_class_directories(tmp_path / "a", ["ant", "bee"], 20)
    path = Path("a/ant/pic_001.png")
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match=r"Cannot read a/ant/pic_001\.png"):
        ClassificationDataChecker().check_samples(ClassFolder("a"))


def test_label_collate_and_cache_preserve_samples(pacs):
    cached, uncached = (
        ClassFolder(pacs / "photo", pipeline=RESIZE_PIPELINE, memory_gib=cache_gib)
        for cache_gib in (1, 1e-6)
    )
    assert cached.cached_images is not None and uncached.cached_images is None
    tensor_batch = label_collate(cached.__getitems__([69, 3]))
    assert tensor_batch["data_samples"].tolist() == [6, 0]
    for collate, dataset in ((label_collate, uncached), (default_collate, cached)):
        batch = collate(dataset.__getitems__([69, 3]))
        assert torch.equal(batch["inputs"], tensor_batch["inputs"])
        assert [int(sample.gt_label) for sample in batch["data_samples"]] == [6, 0]

    flip_pipeline = [RESIZE_PIPELINE[0], dict(type="RandomFlip", prob=1.0), RESIZE_PIPELINE[1]]
    batch = label_collate(ClassFolder(pacs / "photo", pipeline=flip_pipeline).__getitems__([69, 3]))
    assert torch.equal(batch["inputs"], tensor_batch["inputs"].flip(3))


def test_multi_domain_dataset_accepts_mmpretrain_datasets(pacs):
    domains = {
        name: dict(type="CustomDataset", data_root=str(pacs / name)) for name in ("photo", "sketch")
    }
    pipeline = [dict(type="LoadImageFromFile"), *RESIZE_PIPELINE]
    sample = MultiDomainDataset(domains, pipeline=pipeline)[-1]["data_samples"]
    assert (sample.domain, int(sample.gt_label)) == ("sketch", 6)
