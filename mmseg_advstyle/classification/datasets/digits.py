"""The five Digits domains, in their published formats."""

import bz2
import codecs
import gzip
import io
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import numpy as np
from mmpretrain.registry import DATASETS
from numpy.typing import ArrayLike
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from ...data.discovery import IMAGE_SUFFIXES, describe_directory, walk_files
from ...data.sample_lists import normalize_path, read_image_list
from ...errors import InputError
from .base import ClassDataset, SampleIndex

CLASSES = tuple("0123456789")
MAX_BYTES = 2 * 2**30
"""The size limit of a decompressed file. The largest real one, SYN's training set, has 1.4 GiB."""


@contextmanager
def _convert_parse_errors(path: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, EOFError, ValueError, LookupError, zlib.error, MatReadError) as error:
        raise InputError(f"Cannot read {path} ({error!r}). Download it again.") from error


def _read_decompressed(path: str) -> bytes:
    opener: Any = {".gz": gzip.open, ".bz2": bz2.open}.get(Path(path).suffix.lower(), open)
    chunks = []
    with opener(path, "rb") as file:
        while chunk := file.read(2**24):
            chunks.append(chunk)
            if len(chunks) > MAX_BYTES // 2**24:
                raise InputError(f"{path} exceeds {MAX_BYTES >> 30} GiB. Download it again.")
    return b"".join(chunks)


class _Digits(ClassDataset):
    """``data_root`` is ``data/digits/<name>`` by default. The files may be at any depth in it."""

    SIZES: Mapping[str, int]
    SPLITS = ("train", "test")
    SOURCE_SPLITS = dict(split="train"), dict(split="test", max_samples=None)

    def __init__(
        self, data_root: str | Path | None = None, *, split: str = "test", **kwargs: Any
    ) -> None:
        super().__init__(data_root or f"data/digits/{self.NAME}", split=split, **kwargs)

    def _find_file(self, *names: str) -> str:
        """Return the path of the first of ``names`` that exists. Dots match hyphens."""

        def normalize_name(name: str) -> str:
            return name.rpartition("/")[2].lower().replace(".", "-")

        files = sorted(walk_files(str(self.root)), reverse=True) if self.root.is_dir() else []
        paths = {normalize_name(name): path for name, path in files}
        for name in names:
            if normalize_name(name) in paths:
                return paths[normalize_name(name)]
        raise InputError(
            f"Looked for {' or '.join(names)}, but {describe_directory(self.root)}. "
            "Put the download there, or set the data set's `data_root`."
        )

    def _create_index(
        self,
        path: str,
        images: Sequence[str] | np.ndarray,
        labels: ArrayLike,
        names: Sequence[str] | None = None,
    ) -> SampleIndex:
        labels = np.asarray(labels).ravel()
        if len(labels) != len(images) or not np.isin(labels, range(10)).all():
            raise InputError(
                f"{path} does not give one digit for each of the {len(images):,} images. "
                "Download it again."
            )
        return SampleIndex(CLASSES, images, labels, names, self.SIZES[self.split])


@DATASETS.register_module("DigitsMNIST")
class MNIST(_Digits):
    """MNIST (LeCun et al. 1998): the IDX files, optionally compressed.

    MMPretrain registers the name ``MNIST``, hence the prefix.
    """

    NAME = "mnist"
    SIZES = dict(train=60000, test=10000)

    @override
    def build_index(self) -> SampleIndex:
        stem = "train" if self.split == "train" else "t10k"
        _, images = self._read_idx(f"{stem}-images-idx3-ubyte", 3)
        path, labels = self._read_idx(f"{stem}-labels-idx1-ubyte", 1)
        return self._create_index(path, images, labels)

    def _read_idx(self, name: str, ndim: int) -> tuple[str, np.ndarray]:
        path = self._find_file(name, f"{name}.gz")
        with _convert_parse_errors(path):
            content = _read_decompressed(path)
            magic, *shape = np.frombuffer(content, ">u4", 1 + ndim).tolist()
            if magic != 0x800 + ndim:
                raise ValueError("not an IDX file of unsigned bytes")
            return path, np.frombuffer(content, np.uint8, offset=4 + 4 * ndim).reshape(shape)


@DATASETS.register_module("DigitsSVHN")
class SVHN(_Digits):
    """SVHN (Netzer et al. 2011): ``test_32x32.mat``. It stores the digit 0 as 10."""

    NAME = "svhn"
    SIZES = dict(train=73257, test=26032)
    PREFIX = ""

    @override
    def build_index(self) -> SampleIndex:
        path = self._find_file(f"{self.PREFIX}{self.split}_32x32.mat")
        with _convert_parse_errors(path):
            content = loadmat(path, variable_names=["X", "y"])
            images, labels = content["X"].transpose(3, 0, 1, 2)[..., ::-1], content["y"]
            if images.dtype != np.uint8 or images.shape[3] != 3:
                raise ValueError("X is not 8-bit RGB")
        return self._create_index(path, images, np.where(labels == 10, 0, labels))


@DATASETS.register_module("DigitsSYN")
class SynthDigits(SVHN):
    """SYN (Ganin and Lempitsky 2015): ``synth_test_32x32.mat``, in SVHN's format."""

    NAME = "syn"
    SIZES = dict(train=479400, test=9553)
    PREFIX = "synth_"


@DATASETS.register_module("DigitsMNISTM")
class MNISTM(_Digits):
    """MNIST-M (Ganin and Lempitsky 2015): ``mnist_m_test/`` and ``mnist_m_test_labels.txt``."""

    NAME = "mnist_m"
    SIZES = dict(train=59001, test=9001)

    @override
    def build_index(self) -> SampleIndex:
        directory_name = f"mnist_m_{self.split}"
        path = self._find_file(f"{directory_name}_labels.txt")
        files = {
            parts[-1]: file
            for name, file in walk_files(str(self.root))
            if (parts := normalize_path(name).split("/"))[-2:-1] == [directory_name]
            and parts[-1].endswith(IMAGE_SUFFIXES)
        }
        labels: dict[str, int] = {}
        for location, listed_path, fields, _ in read_image_list(Path(path), IMAGE_SUFFIXES):
            name = listed_path.rpartition("/")[2]
            if len(fields) != 1 or not re.fullmatch(r"0*\d(\.0+)?", fields[0]):
                raise InputError(
                    f"{location}: write the file and its digit, as in '00000001.png 7'."
                )
            if labels.setdefault(name, int(float(fields[0]))) != float(fields[0]):
                raise InputError(f"{location}: {name} already has another digit. Keep one of them.")
        names = sorted(labels.keys() & files.keys())
        if not names:
            raise InputError(
                f"No image of {path} is in a directory {directory_name}: "
                f"{describe_directory(self.root)}. Extract the archive there."
            )
        index = self._create_index(
            path, [files[n] for n in names], [labels[n] for n in names], names
        )
        if unpaired := sorted(labels.keys() ^ files.keys()):
            index.notes.append(
                f"skipped {len(unpaired)} images that lack a file or a label: {unpaired[0]}, ..."
            )
        return index


@DATASETS.register_module("DigitsUSPS")
class USPS(_Digits):
    """USPS (Hull 1994): LIBSVM's ``usps.t.bz2``, optionally compressed, or Kaggle's ``usps.h5``."""

    NAME = "usps"
    SIZES = dict(train=7291, test=2007)

    @override
    def build_index(self) -> SampleIndex:
        name = "usps" if self.split == "train" else "usps.t"
        path = self._find_file(name, f"{name}.bz2", "usps.h5")
        with _convert_parse_errors(path):
            if path.lower().endswith(".h5"):
                pixels, labels = self._read_hdf5(path)
            else:
                pixels, labels = _read_libsvm(_read_decompressed(path))
            if not (abs(pixels - 0.5) <= 0.501).all():
                raise ValueError("pixels out of range")
            images = (255 * pixels).round().astype(np.uint8).reshape(-1, 16, 16)
        return self._create_index(path, images, labels)

    def _read_hdf5(self, path: str) -> tuple[np.ndarray, np.ndarray]:
        import pyfive

        try:
            with pyfive.File(path) as file:
                group = file[self.split]
                return np.array(group["data"][:]), np.array(group["target"][:])
        except (pyfive.core.InvalidHDF5File, struct.error) as error:
            raise ValueError(error) from error


def _read_libsvm(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return pixels in [0, 1] and labels from 0. The file has [-1, 1], and labels from 1."""
    from sklearn.datasets import load_svmlight_file  # takes a second to import

    lines = content.removeprefix(codecs.BOM_UTF8).splitlines()
    file = io.BytesIO(b"\n".join(lines))
    pixels, labels = load_svmlight_file(file, n_features=16 * 16, zero_based=False)
    return (pixels.toarray() + 1) / 2, labels - 1
