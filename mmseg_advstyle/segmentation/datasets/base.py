"""The base class of the segmentation data sets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, override

import cv2
import numpy as np
from mmengine.dataset import BaseDataset

from ...core.seeding import seed_host
from ...data.base import NamedDataset
from ...data.class_names import select_scored_classes
from ...data.discovery import SampleKeys
from ...data.domains import select_evenly_spaced_indices
from ...data.image_files import apply_exif_orientation, read_header
from ...data.images import ImageReader
from ...data.pipeline import (
    PipelineStep,
    Results,
    adapt_pipeline,
    list_data_samples,
    set_sample_metainfo,
)
from ...data.sampler import SeededIndex
from ...errors import InputError
from ...reports.images import generate_palette
from .cache import Pair, read_cached_pair
from .centroids import load_or_compute_centroids
from .cityscapes_classes import CLASSES, PALETTE, TRAIN_IDS
from .label_files import LabelEncoding, find_encoding, read_label
from .label_map import LabelMap
from .pipeline import adapt_label_steps

Files = dict[str, str]
"""File paths by sample key. An image and its label have the same key."""

_ENCODING_SAMPLE_SIZE = 32
_MAX_LOGGED_PATHS = 10


class DomainDataset(BaseDataset, NamedDataset):
    """The images and label maps of one domain. A subclass sets ``NAME`` and writes ``find_files``.

    The data set reads its files itself, instead of a pipeline's ``LoadImageFromFile`` and
    ``LoadAnnotations``. Stock pipelines therefore receive validated class indices.

    Args:
        data_root: The data directory. By default ``data/<NAME>``.
        split: The split of a public data set.
        name: The domain name. By default ``NAME``.
        split_file: A list of the samples to use, one name on each line.
        exclude: The names of samples to skip.
        exclude_file: A list of further samples to skip, such as a validation split.
        score_classes: The classes over which the mIoU is averaged. By default all.
        merge_classes: ``{class: class that it is scored as}``, for labels and predictions.
        exif: Whether the labels of EXIF-rotated images align with the ``upright`` or the
            ``stored`` pixels. By default the sizes decide, and ambiguous sizes are an error.
        cache_dir: A directory in which to cache the decoded pairs.
        pipeline: The transforms.
        **kwargs: See MMEngine's ``BaseDataset``. With ``test_mode=True``, labels are ``uint8``.

    Attributes:
        NAME: The default domain name.
        SIZES: The splits, and the number of labeled pairs in a complete download of each.
        EXIF_FALLBACK: The ``exif`` setting for ambiguous sizes, or ``None`` to raise an error.
        label_map: The class index of each value in a label file.
        id_channel: The RGB channel of a color label that contains its ids, if any does.
        protocol: The name of the evaluation protocol, for reports.
        reads_plain_ids: Whether label values are taken as class indices for lack of a label map.
    """

    METAINFO = dict(classes=CLASSES, palette=PALETTE)
    INHERITED_SETTINGS = ("score_classes", "test_mode")
    NAME: str
    SIZES: Mapping[str, int] = {}
    EXIF_FALLBACK: str | None = "stored"  # as the research code reads the public data sets
    label_map: LabelMap = TRAIN_IDS
    id_channel: int | None = None
    protocol = "full resolution"
    reads_plain_ids = False

    def __init__(
        self,
        data_root: str | Path | None = None,
        *,
        split: str = "val",
        name: str | None = None,
        split_file: str | None = None,
        exclude: Sequence[str] = (),
        exclude_file: str | None = None,
        score_classes: Sequence[str] | None = None,
        merge_classes: Mapping[str, str] | None = None,
        exif: str | None = None,
        cache_dir: str | Path | None = None,
        pipeline: Sequence[PipelineStep] = (),
        **kwargs: Any,
    ) -> None:
        self.name = name or self.NAME
        if self.SIZES and split not in self.SIZES:
            raise InputError(f"{self.NAME} has no split {split!r}. Use {', '.join(self.SIZES)}.")
        if exif not in (None, "upright", "stored"):
            raise InputError(f"exif must be 'upright' or 'stored', got {exif!r}.")
        self.root = Path(data_root or f"data/{self.NAME}").expanduser()
        self.split = split
        self.split_file = split_file
        self.exclude = [exclude] if isinstance(exclude, (str, int)) else list(exclude)
        self.exclude_file = exclude_file
        self.score_classes = score_classes
        self.merge_classes = dict(merge_classes or {})
        self.exif = exif
        self.cache_dir = Path(cache_dir).expanduser() if cache_dir else None
        steps, self.image_reader = adapt_pipeline(adapt_label_steps(pipeline))
        super().__init__(data_root=str(self.root), pipeline=steps, **kwargs)
        self._metainfo.setdefault("palette", generate_palette(len(self._metainfo["classes"])))

    def find_files(self) -> tuple[Files, Files]:
        """Return the paths of the images and of the labels of ``split``, each by sample key."""
        raise NotImplementedError

    @property
    def label_fingerprint(self) -> str:
        """A digest of the settings that map a label file to class indices."""
        return self.label_map.fingerprint

    def allows_label_resize(self, key: str) -> bool:
        """Return whether this sample is published with a label of another size than its image."""
        return False

    @override
    def load_data_list(self) -> list[dict[str, Any]]:
        classes = self._metainfo["classes"]
        scored_classes = select_scored_classes(classes, self.score_classes, self.merge_classes)
        images, labels = self.find_files()
        keys, expected_count = images.keys() | labels.keys(), self.SIZES.get(self.split)
        sample_keys = SampleKeys(images)
        if self.split_file:
            listed_keys = sample_keys.read_split_file(self.resolve_path(self.split_file))
            keys, expected_count = keys & listed_keys, len(listed_keys)
        keys -= sample_keys.resolve_names(self.exclude)
        if self.exclude_file:
            keys -= sample_keys.read_split_file(self.resolve_path(self.exclude_file))
        paired_keys = sorted(keys & images.keys() & labels.keys())
        if not paired_keys:
            raise InputError(
                f"No image in {self.root} has a label of the same name"
                f"{f' and is listed in {self.split_file}' if self.split_file else ''}. "
                f"An image: {min(images.values(), default='none in this split')}. "
                f"A label: {min(labels.values(), default='none in this split')}. Check the names."
            )
        unpaired_paths = dict(
            images_without_label=sorted(images[key] for key in keys - labels.keys()),
            labels_without_image=sorted(labels[key] for key in keys - images.keys()),
        )
        summary = dict(
            root=str(self.root),
            found=len(paired_keys),
            expected=expected_count,
            **unpaired_paths,
            protocol=self.protocol,
            label_map=self.label_fingerprint,
            score_classes=scored_classes,
            merge_classes=self.merge_classes,
        )
        self._metainfo["domains"] = {self.name: summary}
        notes = [
            _format_unpaired_note(kind, paths) for kind, paths in unpaired_paths.items() if paths
        ]
        self._log_summary(summary, "pairs", notes)
        return [
            dict(key=key, img_path=images[key], seg_map_path=labels[key]) for key in paired_keys
        ]

    def read_label_size(self, info: Mapping[str, Any]) -> tuple[tuple[int, int], int]:
        """Return the upright width and height of a sample's label, and its EXIF orientation."""
        header = read_header(info["seg_map_path"])
        return header.get_size(header.orientation), header.orientation

    def resolve_orientations(self, info: Mapping[str, Any]) -> tuple[int, int]:
        """Return the EXIF orientations that align an image and its label, from their headers.

        Raises:
            InputError: The sizes differ, or two orientations are possible.
        """
        image = read_header(info["img_path"])
        size, label_orientation = self.read_label_size(info)
        orientations = {"upright": image.orientation, "stored": 1}
        exif = "upright" if label_orientation != 1 else self.exif
        candidates = {orientations[exif]} if exif else set(orientations.values())
        matches = [candidate for candidate in candidates if image.get_size(candidate) == size]
        if len(matches) == 2:
            if self.EXIF_FALLBACK is None:
                raise InputError(
                    f"{info['img_path']} has EXIF orientation {image.orientation}, and its label's "
                    "size matches with and without it. Give the data set exif='upright' if you "
                    "labeled the image as viewers show it, or exif='stored' if your tool ignored "
                    "the tag."
                )
            matches = [orientations[self.EXIF_FALLBACK]]
        if not matches and not self.allows_label_resize(info["key"]):
            raise InputError(
                f"{info['img_path']} is {image.width}x{image.height}, but its label "
                f"{info['seg_map_path']} is {size[0]}x{size[1]}. Export them at one size, or add "
                f"{info['key']!r} to the data set's `exclude`."
            )
        return (matches or [1])[0], label_orientation

    def read_label(self, info: Mapping[str, Any]) -> np.ndarray:
        """Return the class indices of a sample, (H, W) uint8, in the stored orientation."""
        path = info["seg_map_path"]
        return read_label(
            path, self.label_map, id_channel=self.id_channel, encoding=lambda: self._encoding
        )

    @cached_property
    def _encoding(self) -> LabelEncoding:
        indices = select_evenly_spaced_indices(self, _ENCODING_SAMPLE_SIZE)
        paths = (self.get_data_info(index)["seg_map_path"] for index in indices)
        return find_encoding(paths, self.label_map)

    def compute_class_centroids(self, tile_size: int | None) -> np.ndarray:
        """Return the rows ``(class, sample index, x, y)`` for class-uniform sampling."""
        return load_or_compute_centroids(self, tile_size)

    @override
    def get_cat_ids(self, idx: int) -> list[int]:
        return self._sample_classes[idx]

    @cached_property
    def _sample_classes(self) -> Mapping[int, list[int]]:
        classes = defaultdict(list)
        for class_index, sample_index, _, _ in self.compute_class_centroids(None).tolist():
            classes[sample_index].append(class_index)
        return classes

    def read_pair(self, info: Mapping[str, Any]) -> Pair:
        """Return the BGR image of a sample and its aligned class indices."""
        image_orientation, label_orientation = self.resolve_orientations(info)
        image = self.image_reader.read_image(info["img_path"], image_orientation)
        label = apply_exif_orientation(self.read_label(info), label_orientation)
        if label.shape != image.shape[:2]:
            label = cv2.resize(label, image.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return image, label

    @cached_property
    def _cache_settings(self) -> str:
        reader = self.image_reader
        conversion = reader.color_type if reader == ImageReader(reader.color_type) else reader
        return f"{self.label_fingerprint} {conversion} {self.exif} {self.protocol}"

    @override
    def prepare_data(self, idx: int) -> Results | None:
        info = self.get_data_info(idx)
        if self.cache_dir is None:
            image, label = self.read_pair(info)
        else:
            sources = info["img_path"], info["seg_map_path"]
            image, label = read_cached_pair(
                self.cache_dir, sources, self._cache_settings, lambda: self.read_pair(info)
            )
        if isinstance(idx, SeededIndex):
            seed_host(idx.seed)
            info["center"] = idx.center
        size = image.shape[:2]
        info.update(img=image, img_shape=size, ori_shape=size, label=label, seg_fields=[])
        name = Path(info["key"]).parent / Path(info["img_path"]).stem
        item = self.pipeline(info)
        for sample in list_data_samples(item) if self.test_mode else ():
            if "gt_sem_seg" in sample:  # an eighth of the bytes between processes and to the device
                sample.gt_sem_seg.data = sample.gt_sem_seg.data.byte()
        return set_sample_metainfo(item, domain=self.name, sample_name=name.as_posix())


def _format_unpaired_note(kind: str, paths: Sequence[str]) -> str:
    note = f"skipped {len(paths)} {kind.replace('_', ' ')}: {', '.join(paths[:_MAX_LOGGED_PATHS])}"
    return note + (", ... (all are in the report)" if len(paths) > _MAX_LOGGED_PATHS else "")
