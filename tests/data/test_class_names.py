import pytest

from mmseg_advstyle.data.class_names import resolve_class_merges, select_scored_classes
from mmseg_advstyle.errors import InputError

CLASSES = ["road", "traffic light", "car", "bus"]


def test_select_scored_classes_omits_merged_classes():
    merges = {"BUS": "Car"}
    assert resolve_class_merges(CLASSES, merges) == {"bus": "car"}
    assert select_scored_classes(CLASSES, None, merges) == CLASSES[:3]
    assert select_scored_classes(CLASSES, ["bus", "Traffic_Light"], merges) == ["traffic light"]


@pytest.mark.parametrize(
    ("subset", "merges", "message"),
    [
        (["road", "rod"], {}, "score_classes names .*rod"),
        (None, {"bus": "van"}, "merge_classes names .*van"),
        (None, {"bus": "car", "car": "road"}, "both keeps and merges .*car"),
        ([], {}, "leaves no class"),
    ],
)
def test_select_scored_classes_rejects_invalid_settings(subset, merges, message):
    with pytest.raises(InputError, match=message):
        select_scored_classes(CLASSES, subset, merges)
