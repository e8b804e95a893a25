"""Configs written as Python source."""

from pathlib import Path

import numpy as np
from mmengine.config import Config

from mmseg_advstyle.core.config_text import format_config

NAMES = [
    *("it's", 'a"b', "a\\b", "a\\", "a\nb", "a\r\n", "class", "None", "1st", "\ufb01sh", "\udce9"),
    *("{{$HOME:x}}", "{{fileDirname}}", "{{{ _base_.a }}}", "\\{{fileExtname}}", "items", ""),
    "x': 1, 'y",
]


def round_trip_config(settings):
    Path("saved.py").write_text(format_config(settings), encoding="utf-8")
    return Config.fromfile("saved.py").to_dict()


def test_format_config_keeps_any_name_and_the_order():
    settings = dict(
        classes=tuple(NAMES),
        domains={name: dict(root=name) for name in NAMES},
        merges=[{name: [name]} for name in NAMES],
    )
    actual = round_trip_config(settings)
    assert actual == settings
    assert list(actual["domains"]) == NAMES


def test_format_config_converts_values_that_have_no_literal():
    settings = dict(limit=float("-inf"), root=Path("a/b"), weights=np.ones(2), sizes=((1,), ()))
    expected = dict(limit=float("-inf"), root="a/b", weights=[1.0, 1.0], sizes=((1,), ()))
    assert round_trip_config(settings) == expected
