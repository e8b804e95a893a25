"""Directory search and file pairing, independent of letter case and Unicode normalization form."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..errors import InputError
from .sample_lists import normalize_file_name, normalize_path, read_name_list

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".bmp", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
LABEL_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif", ".pgm")
_UNSUPPORTED_SUFFIXES = (
    *(".gif", ".heic", ".heif", ".avif", ".jp2", ".j2k", ".jxl", ".exr", ".hdr", ".tga", ".pcx"),
    *(".psd", ".xcf", ".svg", ".dcm", ".pam", ".pfm", ".qoi", ".mpo"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"),
)
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir")
"""Hidden files, and the metadata directories of archivers and file servers."""
_LISTED_NAME_COUNT = 8


def describe_directory(directory: str | Path) -> str:
    """Describe the entries of ``directory``, or of its nearest parent, for an error message."""
    if not os.path.isdir(directory):
        parent = next(filter(os.path.isdir, Path(directory).absolute().parents))
        return f"{directory} is not a directory; {describe_directory(parent)}"
    names = sorted(entry.name + "/" * _is_directory(entry) for entry in _list_entries(directory))
    if not names:
        return f"{directory} is empty"
    omitted_count = len(names) - _LISTED_NAME_COUNT
    omitted_note = f" and {omitted_count} more" if omitted_count > 0 else ""
    return f"{directory} holds {', '.join(names[:_LISTED_NAME_COUNT])}{omitted_note}"


def find_directories(root: Path, patterns: Sequence[str], *, nested: bool = True) -> list[Path]:
    """Return the directories under ``root`` for the first pattern that has a match.

    Args:
        root: The data set's directory.
        patterns: Relative paths, in which ``*`` matches any one directory.
        nested: Also match one level below ``root``, where extracting an archive may put the data.

    Raises:
        InputError: No pattern has a match.
    """
    for pattern in patterns if root.is_dir() else ():
        for parts in (Path(pattern).parts, ("*", *Path(pattern).parts))[: 1 + nested]:
            if matches := _match_directories(root, parts):
                return matches
    raise InputError(
        f"Expected {' or '.join(str(root / pattern) for pattern in patterns)}, but "
        f"{describe_directory(root)}. Extract or link the data set there, or set its `data_root`."
    )


def walk_files(
    directory: str | Path, on_error: Callable[[str], object] | None = None
) -> Iterator[tuple[str, str]]:
    """Yield the relative name and the path of each file below ``directory``, except hidden ones.

    Args:
        directory: The root. Symbolic links to directories are followed.
        on_error: Receives a message for each subdirectory that cannot be listed, which is then
            skipped. By default that raises an ``InputError``.
    """

    def walk_directory(path: str, prefix: str, ancestors: set[str]) -> Iterator[tuple[str, str]]:
        if (real_path := os.path.realpath(path)) in ancestors:  # a cycle of symbolic links
            return
        for entry in _list_entries(path, on_error if ancestors else None):
            if _is_directory(entry):
                yield from walk_directory(
                    entry.path, f"{prefix}{entry.name}/", ancestors | {real_path}
                )
            else:
                yield prefix + entry.name, entry.path

    return walk_directory(str(directory), "", set())


def format_unsupported_files_warning(names: Iterable[str]) -> str:
    """Return a warning about the images of unsupported formats among ``names``, or ``""``."""
    unsupported = [name for name in names if name.lower().endswith(_UNSUPPORTED_SUFFIXES)]
    if not unsupported:
        return ""
    return (
        f"left out {len(unsupported):,} image(s) of other formats, such as {min(unsupported)}. "
        "Convert such files to JPEG or PNG."
    )


def index_files(
    directories: Sequence[Path],
    suffixes: Sequence[str],
    stem_endings: Sequence[str] = ("",),
    *,
    flat: bool = True,
    skip: Sequence[str] = (),
) -> dict[str, str]:
    """Map each file's key to its path. An image and its label have the same key.

    Args:
        directories: The directories to search recursively.
        suffixes: The file name suffixes to include, in lower case.
        stem_endings: The endings of the stems to include, in order of precedence. The key is the
            normalized stem without its ending.
        flat: Omit the subdirectories from the key.
        skip: The endings of the stems to exclude.

    Raises:
        InputError: No file matches, or two files have the same key and ending.
    """
    excluded_endings = tuple(map(normalize_file_name, skip))
    indices: dict[str, dict[str, str]] = {
        normalize_file_name(stem_ending): {} for stem_ending in stem_endings
    }
    for directory in directories:
        for name, path in walk_files(directory):
            stem, suffix = os.path.splitext(
                normalize_file_name(os.path.basename(name) if flat else name)
            )
            ending = next(filter(stem.endswith, indices), None)
            if suffix not in suffixes or ending is None or stem.endswith(excluded_endings):
                continue
            first_path = indices[ending].setdefault(stem.removesuffix(ending), path)
            if first_path != path and not os.path.samefile(first_path, path):
                raise InputError(f"{first_path} and {path} name the same sample. Remove one.")
    if not any(indices.values()):
        names = ", ".join(
            f"*{stem_ending}{suffix}" for stem_ending in stem_endings for suffix in suffixes[:3]
        )
        raise InputError(
            f"Expected files such as {names}, but {describe_directory(directories[0])}. Put the "
            "files there, or set the data set's `data_root`."
        )
    return {key: path for index in reversed(indices.values()) for key, path in index.items()}


class SampleKeys:
    """Resolves a user's sample names to keys. A name may have directories and a suffix."""

    def __init__(self, images: Mapping[str, str]) -> None:
        self._images = images
        self._keys_by_stem = {
            normalize_file_name(Path(path).stem): key
            for key, path in images.items()
            if "/" not in key
        }
        # The paths relative to a subdirectory, as in annotation files; `None` if several match.
        self._keys_by_ending: dict[str, str | None] = {}
        for key in images:
            ending = key
            while ending := ending.partition("/")[2]:
                self._keys_by_ending[ending] = None if ending in self._keys_by_ending else key
        self._keys_by_number: dict[int, set[str]] = {}
        for key in filter(str.isdecimal, images):
            self._keys_by_number.setdefault(int(key), set()).add(key)

    def resolve_names(self, names: Iterable[str | int]) -> set[str]:
        """Return the keys of ``names``. The key of an unknown name is not one of the images'."""
        keys = set()
        for name in names:
            key = self._resolve_name(str(name))
            # --cfg-options and spreadsheets read 00012 as the number 12.
            is_number = key.isdecimal() and (isinstance(name, int) or key not in self._images)
            keys |= self._keys_by_number.get(int(key), {key}) if is_number else {key}
        return keys

    def read_split_file(self, path: Path) -> set[str]:
        """Return the keys of the samples that a split list names."""

        def find_keys(name: str) -> frozenset[str]:
            return frozenset(key for key in self.resolve_names([name]) if key in self._images)

        return self.resolve_names(read_name_list(path, IMAGE_SUFFIXES, find_keys))

    def _resolve_name(self, name: str) -> str:
        name = normalize_path(name.strip('"'))
        stem, suffix = os.path.splitext(name)
        parts = (stem if suffix in IMAGE_SUFFIXES else name).split("/")
        path_suffixes = ["/".join(parts[start:]) for start in range(len(parts))]
        default = self._keys_by_ending.get(path_suffixes[0]) or path_suffixes[0]
        default = self._keys_by_stem.get(path_suffixes[-1], default)
        return next(
            (path_suffix for path_suffix in path_suffixes if path_suffix in self._images), default
        )


def _list_entries(
    directory: str | Path, on_error: Callable[[str], object] | None = None
) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return [entry for entry in entries if not entry.name.startswith(_HIDDEN_PREFIXES)]
    except OSError as error:
        message = f"Cannot list {directory}: {error.strerror}. Make it readable, or move it."
        if on_error is None:
            raise InputError(message) from error
        on_error(message)
        return []


def _is_directory(entry: os.DirEntry[str]) -> bool:
    # `is_dir` needs no system call for other entries, but raises for a link that points to itself.
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def _match_directories(directory: Path, parts: Sequence[str]) -> list[Path]:
    if not parts:
        return [directory]
    if parts[0] != "*" and (directory / parts[0]).is_dir():
        return _match_directories(directory / parts[0], parts[1:])
    pattern = normalize_file_name(parts[0])
    children = sorted(
        entry.path
        for entry in _list_entries(directory)
        if pattern in ("*", normalize_file_name(entry.name)) and _is_directory(entry)
    )
    return [match for child in children for match in _match_directories(Path(child), parts[1:])]
