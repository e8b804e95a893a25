"""Inferring the classes of custom data, and the settings that map its labels to them."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmseg.datasets import PascalVOCDataset

from ..core.structures import IGNORE_INDEX
from ..data.class_names import ClassIndex, normalize_class_name
from ..data.text_files import read_rows
from ..errors import InputError
from .datasets.annotations.categories import BACKGROUND, find_class_index, rename_category
from .datasets.cityscapes_classes import CLASSES, TRAIN_IDS
from .datasets.label_map import MAX_CLASSES
from .datasets.label_map_files import list_class_names, parse_label_map
from .datasets.layout import Layout
from .datasets.layout_detection import find_file
from .datasets.mask_values import MaskValue, collect_mask_values

_SAMPLE_SIZE = 32
_MIN_CITYSCAPES_PEAK = CLASSES.index("sky")
"""Street scenes have an id of at least this: sky, a person or a vehicle."""
_MAX_LEVEL_COUNT = 64
_BLACK = (0, "#000000")

type DatasetSettings = dict[str, Any]


@dataclass(frozen=True)
class LabelOptions:
    """What the user states about the labels. See ``SegFolder``.

    Attributes:
        pretrained_classes: The classes of a checkpoint, which are kept if the labels match them.
    """

    classes: Sequence[str] | None = None
    label_map: str | None = None
    background: str | None = None
    category_map: Mapping[str, str] = field(default_factory=dict)
    pretrained_classes: Sequence[str] = ()


def infer_classes(
    layouts: Sequence[Layout], options: LabelOptions
) -> tuple[list[str], list[DatasetSettings]]:
    """Return the classes of all ``layouts``, and the arguments of ``SegFolder`` for each.

    Unless ``options`` states the classes, the layouts of the first one's kind determine them.

    Raises:
        InputError: The class of a color cannot be inferred.
    """
    classes = list(map(str, options.classes or ()))
    masks = [layout for layout in layouts if not layout.annotations]
    exports = [layout for layout in layouts if layout.annotations]
    mask_settings: list[DatasetSettings] = []
    export_settings: DatasetSettings = {}
    if layouts[0].annotations:
        classes, export_settings = _infer_from_shapes(exports, classes, options, bool(masks))
    if masks:
        classes, mask_settings = _infer_from_masks(masks, classes, options)
    elif options.label_map:
        raise InputError("--label-map is for masks. To rename categories, use --category-map.")
    if exports and not layouts[0].annotations:
        classes, export_settings = _infer_from_shapes(exports, classes, options, True)
    print_log(f"The classes are {', '.join(classes)}.", "current")
    return classes, [
        dict(export_settings) if layout.annotations else mask_settings.pop(0) for layout in layouts
    ]


def _infer_from_shapes(
    layouts: Sequence[Layout], classes: list[str], options: LabelOptions, has_masks: bool
) -> tuple[list[str], DatasetSettings]:
    category_map, background = options.category_map, options.background
    names: dict[str, str] = {}
    for category in (name for layout in layouts for name in layout.list_used_categories()):
        name = rename_category(category, category_map)
        if name not in category_map.values() and find_class_index(classes, name) is None:
            name = category_map.get("*", name)
        names.setdefault(normalize_class_name(name), name)
    categories = [name for key, name in names.items() if key not in ("ignore", BACKGROUND)]
    if not (names or classes):
        raise InputError(
            f"The annotations in {layouts[0].root} have no polygon, mask or box. Export the "
            "labeled images."
        )
    is_fixed = bool(classes) and has_masks  # a new class would shift the masks' indices
    if not classes:
        indices = map(ClassIndex(options.pretrained_classes).find_index, categories)
        is_fixed = bool(options.pretrained_classes) and None not in indices
        classes = list(options.pretrained_classes if is_fixed else categories)
    if not background and find_class_index(classes, BACKGROUND) is None:
        declared = {normalize_class_name(name) for item in layouts for name in item.categories}
        is_category = [normalize_class_name(name) in {*names, *declared} for name in classes]
        if len(classes) > 1 and is_category == [False] + [True] * (len(classes) - 1):
            background = classes[0]
        elif is_fixed:
            background = "ignore"
    if not is_fixed and find_class_index(classes, background or BACKGROUND) is None:
        classes = [background or BACKGROUND, *classes]
    print_log(f"The pixels outside all shapes are: {background or BACKGROUND}.", "current")
    settings = dict(background=background, category_map=dict(category_map))
    return classes, {key: value for key, value in settings.items() if value}


def _infer_from_masks(
    layouts: Sequence[Layout], classes: list[str], options: LabelOptions
) -> tuple[list[str], list[DatasetSettings]]:
    files = [
        Path(options.label_map) if options.label_map else _find_label_map(layout, bool(classes))
        for layout in layouts
    ]
    if not classes and files[0]:
        classes = _read_classes(files[0], options)
    elif not classes and (path := find_file(layouts[0].root, r"class_names\.txt")):
        classes = [row.text for row in read_rows(path) if row.text != "__ignore__"]
    label_maps: list[object] = []
    if unmapped := [layout for layout, file in zip(layouts, files) if not file]:
        classes, label_maps = _infer_from_values(unmapped, classes, options.pretrained_classes)
    settings = []
    for layout, file in zip(layouts, files):
        if label_map := str(file) if file else label_maps.pop(0):
            print_log(f"{layout.root.name}: the label map is {label_map}", "current")
        settings.append(dict(label_map=label_map) if label_map else {})
    return classes, settings


def _find_label_map(layout: Layout, has_classes: bool) -> Path | None:
    if layout.label_map_file or has_classes:
        return layout.label_map_file
    pattern = r"label_?map\.(txt|csv)|_classes\.csv"
    directory = Path(min(layout.labels.values())).parent  # Roboflow has a copy in each subset
    return find_file(layout.root, pattern) or find_file(directory, pattern)


def _read_classes(path: Path, options: LabelOptions) -> list[str]:
    """Return the checkpoint's or Cityscapes' classes if the map uses them, or else its own."""
    for classes in (options.pretrained_classes, CLASSES if options.label_map else ()):
        with suppress(InputError):
            if classes and parse_label_map(path, classes):
                return list(classes)
    return sorted(list_class_names(path), key=lambda name: normalize_class_name(name) != BACKGROUND)


def _infer_from_values(
    layouts: Sequence[Layout], classes: list[str], pretrained_classes: Sequence[str]
) -> tuple[list[str], list[object]]:
    """Return the classes, and the label map of each layout, which is empty for class indices."""
    default_classes = classes or list(pretrained_classes or CLASSES)
    unchanged = default_classes, list[object]([{}] * len(layouts))
    is_voc = layouts[0].format_name == "Pascal VOC" and not classes
    # A rare class may be in any mask, so only known classes allow a sample.
    for sample_size in (_SAMPLE_SIZE, None):
        scans = [collect_mask_values(layout, sample_size) for layout in layouts]
        value_sets = [scan.values for scan in scans]
        values = set().union(*value_sets)
        is_default = not (classes or pretrained_classes)
        min_peak = _MIN_CITYSCAPES_PEAK if is_default else 1
        if len(values) > MAX_CLASSES or (
            not is_voc
            and _are_class_values(values, default_classes, min_peak)
            and not any(found == {0, IGNORE_INDEX} for found in value_sets)
        ):
            return unchanged
    binary_classes = classes or (default_classes if len(default_classes) == 2 else [])
    foregrounds = [found.difference(_BLACK) for found in value_sets]
    if (
        len(binary_classes) in (0, 2)
        and values.intersection(_BLACK)
        and max(map(len, foregrounds)) == 1
        and len(set().union(*foregrounds) - {1}) <= 1
    ):
        tables = [_index_values(found | {0}, classes) for found in value_sets]
        return binary_classes or [BACKGROUND, "foreground"], [
            {} if found <= {0, 1} else table for found, table in zip(value_sets, tables)
        ]
    if len(values) < 2 or (not is_voc and _are_class_values(values, default_classes, min_peak)):
        return unchanged
    ids = {value for value in values if isinstance(value, int)}
    if ids == values and max(ids - {IGNORE_INDEX}) < max(2 * len(ids), _MAX_LEVEL_COUNT // 2):
        class_count, voc_classes = (
            max(ids - {IGNORE_INDEX}) + 1,
            PascalVOCDataset.METAINFO["classes"],
        )
        if is_voc and class_count == len(voc_classes):
            classes = list(voc_classes)
        return classes or _name_classes(range(class_count)), unchanged[1]
    if len(values) > _MAX_LEVEL_COUNT or values - set().union(*(s.solid_values for s in scans)):
        return unchanged  # interpolated edges, which the data check reports
    table = _index_values(values, [])
    if classes:
        raise InputError(
            f"The masks in {layouts[0].root} have the values {', '.join(map(str, table))}, whose "
            "order does not determine their classes. Omit --classes and rename the classes in the "
            f"config, or give a --label-map file of lines such as '{max(map(str, table))},"
            f"{classes[-1]}'."
        )
    return _name_classes(table), [table] * len(layouts)


def _are_class_values(values: set[MaskValue], classes: Sequence[str], min_peak: int) -> bool:
    """Return whether ``SegFolder`` reads ``values`` as ``classes`` without a label map."""
    if any(isinstance(value, str) for value in values):
        colors = {"#{:02x}{:02x}{:02x}".format(*color) for color in TRAIN_IDS.colors}
        found = _index_values(values, []).keys()
        is_black_and_red = found <= {"#000000", "#ff0000"}  # likelier a binary mask than riders
        return tuple(classes) == CLASSES and found <= colors and not is_black_and_red
    return min_peak <= max(map(int, values - {IGNORE_INDEX}), default=0) < len(classes)


def _index_values(values: Collection[MaskValue], classes: Sequence[str]) -> dict[MaskValue, object]:
    """Map the sorted ``values`` to ``classes``, or to indices. Gray levels may become colors."""
    if any(isinstance(value, str) for value in values):
        values = {value if isinstance(value, str) else "#" + f"{value:02x}" * 3 for value in values}
    return dict(zip(sorted(values), classes or range(len(values))))


def _name_classes(values: Collection[MaskValue]) -> list[str]:
    print_log("The labels do not name their classes. Rename them in the config.", "current")
    return [re.sub("^class_#", "color_", f"class_{value}") for value in values]
