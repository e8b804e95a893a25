"""Finding the annotation files of an export, and the image that each annotation describes."""

import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from ....data.discovery import IMAGE_SUFFIXES, walk_files
from ....data.holdout import find_directory_subset, find_subset
from ....data.sample_lists import normalize_path
from ....errors import InputError
from ..layout import Layout
from .coco import compact_object, parse_coco
from .cvat import read_cvat
from .documents import read_bytes, read_json
from .labelme import parse_labelme
from .shapes import Annotation, AnnotationFile

_SNIFFED_BYTE_COUNT = 2**16
_SIGNATURE = re.compile(
    rb'"(images|annotations|categories|shapes|imagePath|imageData)"\s*:|<annotations[\s>]'
)
_ANNOTATION_NAME = re.compile(r"annotation|instances|coco|result|train|val|test")
_OTHER_COCO_TASK = re.compile(r"(captions|person_keypoints|panoptic|stuff|image_info|labels)_")


def read_export(root: Path, file: Path | None, subset: str | None) -> Layout | None:
    """Read the COCO, LabelMe or CVAT annotations below ``root``, if it has any.

    Args:
        root: The directory that contains the annotation files and the images, at any depth.
        file: The only annotation file to read.
        subset: Skips the files that are named after another subset.

    Raises:
        InputError: A file is invalid, or two entries describe one image.
    """
    files = {normalize_path(name): path for name, path in sorted(walk_files(root))}
    documents = {name: path for name, path in files.items() if name.endswith((".json", ".xml"))}
    if file:
        documents = {normalize_path(str(file.relative_to(root))): str(file)}
    images = _ImageIndex(files)
    layout = Layout("", root)
    _check_not_empty(documents, images)
    for name in _select_documents(documents):
        directory, stem = posixpath.split(posixpath.splitext(name)[0])
        file_subset = find_directory_subset(name)
        if stem not in images.names_by_stem:  # a LabelMe file is named after its image
            file_subset = find_subset(re.split(r"[^a-z]+", stem)) or file_subset
        if subset and file_subset not in (None, subset):
            continue
        if (content := _read_document(documents[name])) is None:
            continue
        layout.format_name = content.format_name
        layout.categories += content.categories
        layout.warnings += content.warnings
        for annotation in content.annotations:
            entry_subset = find_subset([annotation.directory.lower()]) or file_subset
            own_stem = stem if content.format_name == "LabelMe" else None
            # COCO names `train2017/` in `instances_train2017.json`, and CVAT any subset likewise.
            subdirectory = normalize_path(annotation.directory) or stem.partition("_")[2]
            candidates = _iter_candidates(annotation, directory, subdirectory, own_stem)
            image_name = images.find_name(candidates, entry_subset)
            if image_name:
                key, image_path = _remove_suffix(image_name), files[image_name]
            else:
                key, image_path = _remove_suffix(normalize_path(annotation.image_name or name)), ""
            _add_sample(layout, key, image_path, annotation)
            layout.subsets[key] = entry_subset or find_directory_subset(key)
    if not layout.annotations:
        return None
    directories = set(map(posixpath.dirname, layout.annotations))
    for name in images.names:
        key = _remove_suffix(name)
        if key not in layout.images and posixpath.dirname(key) in directories:
            layout.images[key] = files[name]
            layout.subsets[key] = find_directory_subset(key)
    return layout


def _check_not_empty(documents: Mapping[str, str], images: "_ImageIndex") -> None:
    """Reject a blank file that is named like an annotation file, or after an image."""
    for name, path in documents.items():
        stem = posixpath.basename(posixpath.splitext(name)[0])
        is_annotation = stem in images.names_by_stem or _ANNOTATION_NAME.search(stem)
        if is_annotation and not read_bytes(path, _SNIFFED_BYTE_COUNT).strip():
            raise InputError(f"{path} is empty. Export the annotations again, or delete the file.")


def _select_documents(documents: Mapping[str, str]) -> list[str]:
    """Skip the files of COCO's other tasks, and those that contain no field of a known format."""
    names = list(documents)
    if any(posixpath.basename(name).startswith("instances_") for name in names):
        names = [name for name in names if not _OTHER_COCO_TASK.match(posixpath.basename(name))]
    return [
        name
        for name in names
        if len(names) == 1 or _SIGNATURE.search(read_bytes(documents[name], _SNIFFED_BYTE_COUNT))
    ]


def _read_document(path: str) -> AnnotationFile | None:
    if path.lower().endswith(".xml"):
        return content if (content := read_cvat(path)).annotations else None
    match document := read_json(path, compact_object):
        case {"shapes": _}:
            return parse_labelme(path, document)
        case {"images": [dict(), *_], "annotations": _} | {"images": list(), "categories": list()}:
            return parse_coco(path, document)
    return None


def _remove_suffix(name: str) -> str:
    return posixpath.splitext(name)[0] if name.endswith(IMAGE_SUFFIXES) else name


def _iter_candidates(
    annotation: Annotation, directory: str, subdirectory: str, own_stem: str | None
) -> Iterator[str]:
    """Yield the paths below the root that an annotation's image may have, likeliest first."""
    stated_name = normalize_path(annotation.image_name)
    if own_stem:  # `imagePath` is stale after both files are renamed
        yield posixpath.join(directory, own_stem + posixpath.splitext(stated_name)[1])
    names = stated_name, normalize_path(unquote(annotation.image_name))  # it may be a URL
    for name, base in itertools.product(names, (directory, posixpath.dirname(directory))):
        for parents in (("images", subdirectory), (subdirectory,), (), ("images",)):
            yield posixpath.normpath(posixpath.join(base, *parents, name))
    if own_stem:
        yield posixpath.join(directory, own_stem)


class _ImageIndex:
    """The images below a directory, by their normalized relative paths."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(name for name in names if name.endswith(IMAGE_SUFFIXES))
        self.names_by_stem: dict[str, list[str]] = defaultdict(list)
        self._names_by_key: dict[str, list[str]] = defaultdict(list)
        self._directories = set(map(posixpath.dirname, self.names)) - {""}
        for name in self.names:
            self.names_by_stem[posixpath.basename(_remove_suffix(name))].append(name)
            self._names_by_key[_remove_suffix(name)].append(name)

    def find_name(self, candidates: Iterable[str], subset: str | None) -> str | None:
        """Return the first candidate that exists, or else the only image with its file name."""
        paths = []
        for path in candidates:
            if path in self.names:
                return path
            if len(matches := self._names_by_key.get(path, [])) == 1:  # stated without a suffix
                return matches[0]
            paths.append(path)
        if not self._directories.isdisjoint(map(posixpath.dirname, paths)):
            return None  # the stated directory exists, so an image in another one is unrelated
        for stem in dict.fromkeys(posixpath.basename(_remove_suffix(path)) for path in paths):
            matches = self.names_by_stem.get(stem, [])
            in_subset = [name for name in matches if find_directory_subset(name) in (None, subset)]
            matches = in_subset if in_subset or subset else matches
            if len(matches) == 1:
                return matches[0]
        return None


def _add_sample(layout: Layout, key: str, image_path: str, annotation: Annotation) -> None:
    if image_path and (first := layout.annotations.get(key)):
        raise InputError(
            f"{first.describe_entry()} and {annotation.describe_entry()} both match the sample "
            f"{image_path}. Add the image if one is missing. Otherwise remove one entry, or give "
            "one annotation file instead of the directory."
        )
    layout.annotations[key], layout.labels[key] = annotation, annotation.path
    layout.images[key] = image_path
