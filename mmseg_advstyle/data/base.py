"""The interface that the data sets of all tasks implement."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from mmengine.logging import print_log
from torch.utils.data import Dataset

from .images import ImageReader

_PATH_KEYS = {"images": "img_path", "labels": "seg_map_path"}


def get_sample_paths(info: Mapping[str, Any]) -> dict[str, str]:
    """Return the image files in a result of ``get_data_info``, under ``images`` and ``labels``."""
    kinds = ["images"] if "annotation" in info else _PATH_KEYS  # its label file is JSON or XML
    return {kind: path for kind in kinds if (path := info.get(_PATH_KEYS[kind]))}


def get_default_name(data_root: str | Path) -> str:
    """Return the domain name of a directory, or of an annotation file."""
    path = Path(data_root).absolute()
    return path.stem if path.is_file() else path.name


class NamedDataset(Dataset[Any]):
    """The data set of one domain. It reads its files itself, and applies sample seeds.

    Attributes:
        name: The domain name, which each sample's metainfo contains.
        root: The data directory.
        image_reader: The reader that the pipeline's ``LoadImageFromFile`` configures.
        is_deterministic: Whether the pipeline uses no random numbers.
    """

    INHERITED_SETTINGS: ClassVar[tuple[str, ...]] = ()
    """The arguments of ``MultiDomainDataset`` that the constructor accepts too."""
    SCANS_ROOT: ClassVar[bool] = False
    """Whether a new subdirectory of ``root`` would become part of the data set."""

    name: str
    root: Path
    image_reader: ImageReader
    is_deterministic = False

    @property
    def metainfo(self) -> dict[str, Any]:
        """The ``classes``, and the domain's summary as ``domains[name]``."""
        raise NotImplementedError

    def __len__(self) -> int:
        """Return the number of samples."""
        raise NotImplementedError

    def get_data_info(self, index: int) -> dict[str, Any]:
        """Return the file paths and annotations of a sample, without reading it."""
        raise NotImplementedError

    def list_files(self) -> dict[str, list[str]]:
        """List the paths of the ``images`` and the ``labels``, if they are stored as files."""
        files: dict[str, list[str]] = {}
        for index in range(len(self)):
            for kind, path in get_sample_paths(self.get_data_info(index)).items():
                files.setdefault(kind, []).append(path)
        return files

    def resolve_path(self, path: str | Path) -> Path:
        """Return ``root / path`` if that exists, and otherwise ``path`` itself."""
        candidate = self.root / path
        return candidate if candidate.exists() else Path(path).expanduser()

    def _log_summary(self, summary: Mapping[str, Any], unit: str, notes: Iterable[str]) -> None:
        count_text = f"{summary['found']:,}"
        if summary["expected"]:
            count_text += f" of {summary['expected']:,} expected"
        print_log(f"{self.name}: found {count_text} {unit} in {self.root}", "current")
        for note in notes:
            print_log(f"{self.name}: {note}", "current", logging.WARNING)
