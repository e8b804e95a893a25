"""The 19 classes of Cityscapes, on which all street data sets are scored."""

from mmseg.datasets import CityscapesDataset

from ...core.structures import IGNORE_INDEX
from .label_map import Color, LabelMap

CLASSES: tuple[str, ...] = tuple(CityscapesDataset.METAINFO["classes"])
PALETTE: list[list[int]] = CityscapesDataset.METAINFO["palette"]

_SCORED_COLORS: list[Color] = [(r, g, b) for r, g, b in PALETTE]
# Colors of the Cityscapes classes that are not scored, and GTAV's color for "static".
_UNSCORED_COLORS: list[Color] = [
    *[(0, 0, 0), (20, 20, 20), (111, 74, 0), (81, 0, 81), (250, 170, 160), (230, 150, 140)],
    *[(180, 165, 180), (150, 100, 100), (150, 120, 90), (0, 0, 90), (0, 0, 110)],
]
COLORS = {
    **dict.fromkeys(_UNSCORED_COLORS, IGNORE_INDEX),
    **{color: i for i, color in enumerate(_SCORED_COLORS)},
}


def build_id_table(count: int, *ids_of_each_class: int | tuple[int, ...]) -> dict[int, int]:
    """Map the raw ids ``0 .. count - 1`` to the 19 classes; those not listed are ignored."""
    table = dict.fromkeys([*range(count), IGNORE_INDEX], IGNORE_INDEX)
    for index, ids in zip(range(len(CLASSES)), ids_of_each_class, strict=True):
        table.update(dict.fromkeys(ids if isinstance(ids, tuple) else [ids], index))
    return table


TRAIN_IDS = LabelMap(build_id_table(19, *range(19)), COLORS)
SOURCE_IDS = (7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33)
"""Each class's id in Cityscapes' ``labelIds`` files."""
# GTAV numbers the license plate 34, where Cityscapes has -1.
LABEL_IDS = LabelMap(build_id_table(35, *SOURCE_IDS), COLORS, has_source_ids=True)
