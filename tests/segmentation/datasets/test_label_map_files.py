from itertools import permutations

import pytest

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.datasets.label_map_files import parse_label_map

CLASSES = ["soil", "sugar beet"]


def parse_label_map_text(tmp_path, text, classes=CLASSES):
    (tmp_path / "map.csv").write_text(text, encoding="utf-8")
    return parse_label_map(tmp_path / "map.csv", classes)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " | "])
def test_parse_label_map_honors_columns_in_any_order(tmp_path, delimiter):
    columns = [("R", "1"), ("green", "2"), ("B", "3"), ("Class", "Sugar_beet"), ("pixels", "77")]
    for order in permutations(columns):
        text = "\n".join(delimiter.join(row) for row in zip(*order))
        label_map = parse_label_map_text(tmp_path, text)
        assert (label_map.ids, label_map.colors) == ({}, {(1, 2, 3): 1}), text


@pytest.mark.parametrize(
    "text",
    [
        "b g r class\n3 2 1 sugar beet",
        "# b,g,r,class\n3,2,1,sugar beet",
        "B,G,R\n3,2,1,sugar beet",
        'Exported 2024\n\nname,color (BGR)\nsugar beet,"(3, 2, 1)"',
        "b,g,r,class,rgb\n3,2,1,1,#010203",
        "(1, 2, 3),sugar beet",
        "# colors are BGR\n3,2,1,sugar beet",
        "Exported from OpenCV (BGR)\nclass,color\nsugar beet,3 2 1",
        "class,colorB,colorG,colorR\nsugar beet,3,2,1",
        "class,bgrColor\nsugar beet,3 2 1",
        "class_id,r,g,b\n1,1,2,3",
        "r,g,b,Klasse\n1,2,3,sugar beet",
        "1,2,3,sugar beet,a remark",
    ],
)
def test_parse_label_map_reads_colors(tmp_path, text):
    assert parse_label_map_text(tmp_path, text).colors == {(1, 2, 3): 1}


@pytest.mark.parametrize(
    "text",
    [
        "7,soil,bare ground\n9,sugar beet,",
        "7,soil,0,0,0\n9,sugar beet,0,128,0",
        'id,class,note\n7,soil,"two\nlines; and more"\n9,sugar beet',
        ",value,class\n0,7,soil\n1,9,sugar beet",
        "index,name,value,class\n0,sand,7,soil\n1,beta,9,sugar beet",
        "class,value\n0,7\n1,9",
        "class_id,pixel_value\n0,7\n1,9",
        "class_index,value\n0,7\n1,9",
        "train_id,raw_id\n0,7\n1,9",
        "id,trainId\n7,0\n9,1",
        "class,intensity\n0,7\n1,9",
        "class_id,name\n7,soil\n9,sugar beet",
        "Wert,Klasse\n7,soil\n9,sugar beet",
        "Label map\n# 5,0\n7,0\n9,1",
        "class,name\n7,soil\n9,sugar beet",
        "id,class,color\n7,soil,#000000\n9,sugar beet,#000000",
    ],
)
def test_parse_label_map_ignores_further_columns(tmp_path, text):
    assert parse_label_map_text(tmp_path, text).ids == {7: 0, 9: 1, 255: 255}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("new,old\n0,1\n1,0", "line 1: the header 'new,old' does not identify"),
        ("# new,old\n0,1\n1,0", "does not identify"),
        ("class,code\n0,1\n1,0", "does not identify"),
        ("id,r,g,b\n1,0,0,0", "does not identify"),
        ("Blau;Grün;Rot;Klasse\n255;0;0;soil", "does not identify"),
        ("class,Bvalue,Gvalue,Rvalue\nsoil,255,0,0", "does not identify"),
        ("class,color1,color2,color3\nsoil,255,0,0", "does not identify"),
        ("# converted from BGR to RGB\n255,0,0,soil", "both RGB and BGR"),
        ('{"0":"soil","1":"sugar beet"}', "JSON"),
        ("7,soil,1200", "line 1: cannot read"),
        ("1,0,0,0,soil", "line 1: cannot read"),
        ("0,0,0,soil\nn/a,n/a,9,sugar beet", "line 2: cannot read"),
        ("id,value,class\n1,7,soil", "several id columns"),
        ("id,name,class\n7,soil,sool", "'sool' is not a class"),
        ('7,"soil\n9,sugar beet', "line 1: a quotation mark"),
    ],
)
def test_parse_label_map_rejects_ambiguous_rows(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        parse_label_map_text(tmp_path, text)


def test_parse_label_map_reads_a_number_as_an_index_unless_it_is_a_name(tmp_path):
    assert parse_label_map_text(tmp_path, "5,1\n6,01", ["01", "02"]).ids == {5: 1, 6: 0, 255: 255}
