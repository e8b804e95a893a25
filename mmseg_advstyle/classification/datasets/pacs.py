"""PACS (Li, Yang, Song and Hospedales, ICCV 2017)."""

import re
from pathlib import Path
from typing import Any, override

from mmpretrain.registry import DATASETS

from ...data.discovery import find_directories, walk_files
from ...errors import InputError
from .base import SampleIndex
from .folder import ClassFolder, ImageRecord, SplitFileMatch, match_split_file

CLASSES = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
SIZES = dict(art_painting=2048, cartoon=2344, photo=1670, sketch=3929)


@DATASETS.register_module()
class PACS(ClassFolder):
    """One of the four domains, in ``<data_root>/<domain>/<class>/`` or up to two levels deeper.

    ``train`` and ``val`` follow the official lists, if those are anywhere below ``data_root``.

    Args:
        data_root: The data directory.
        domain: ``art_painting``, ``cartoon``, ``photo`` or ``sketch``. By default its ``name``.
        **kwargs: See :class:`ClassFolder`.
    """

    def __init__(
        self, data_root: str | Path = "data/pacs", *, domain: str | None = None, **kwargs: Any
    ) -> None:
        self.domain = domain or kwargs.get("name") or ""
        if self.domain not in SIZES:
            raise InputError(f"PACS has no domain {self.domain!r}. Use {', '.join(SIZES)}.")
        super().__init__(data_root, **{"name": self.domain, "classes": CLASSES, **kwargs})

    @override
    def _find_image_directory(self) -> Path:
        # The download also has a `dct2_images` directory of the same layout, which is not the data.
        parents = ("kfold/", "images/", "pacs_data/", "")
        directory, *duplicates = find_directories(
            self.root, [f"{parent}{self.domain}" for parent in parents]
        )
        if duplicates:
            raise InputError(
                f"Both {directory} and {duplicates[0]} exist. Set `data_root` to the parent of one."
            )
        return directory

    @override
    def _select_split(self, records: list[ImageRecord], index: SampleIndex) -> list[ImageRecord]:
        if self.split == "all" or self.split_file:
            index.expected_count = SIZES[self.domain]  # a split file overrides it
            return super()._select_split(records, index)
        matches = self._match_official_splits(records)
        if not matches:
            index.notes.append("has no split lists, so every tenth image is for validation.")
            return super()._select_split(records, index)
        listed_records = [set(match.records) for match in matches.values()]
        if len(listed_records) == 2 and (overlap := listed_records[0] & listed_records[1]):
            raise InputError(
                f"{min(overlap).path} is in both the training and the validation list below "
                f"{self.root}. Download the lists again."
            )
        if self.split not in matches:
            return [record for record in records if record not in listed_records[0]]
        matches[self.split].update_index(index)
        return matches[self.split].records

    def _match_official_splits(self, records: list[ImageRecord]) -> dict[str, SplitFileMatch]:
        pattern = re.compile(rf"{self.domain}_(train|val|crossval)(_kfold)?\.txt")
        matches: dict[str, SplitFileMatch] = {}
        paths: dict[str, str] = {}
        for name, path in sorted(walk_files(str(self.root))):
            if name_match := pattern.fullmatch(name.rpartition("/")[2].lower()):
                split = name_match[1].removeprefix("cross")
                match = match_split_file(records, Path(path))
                if matches.setdefault(split, match) != match:
                    raise InputError(f"{paths[split]} and {path} differ. Remove one of them.")
                paths[split] = path
        return matches
