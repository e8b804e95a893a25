import math
import re
from dataclasses import dataclass

import pytest

from mmseg_advstyle.adaptation import BufferConfig
from mmseg_advstyle.adaptation.config import parse_config
from mmseg_advstyle.errors import InputError


@dataclass
class LoopConfig:
    buffer: BufferConfig


def test_parse_config_builds_nested_sections_with_defaults():
    config = parse_config(LoopConfig, dict(buffer=dict(similarity=1)))
    assert config == LoopConfig(BufferConfig(capacity=512, similarity=1))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "has no setting buffer"),
        (dict(buffer=5), "buffer must be a dict, got 5"),
        (dict(buffer=dict(size=5)), "buffer.size. The valid keys are capacity, similarity."),
        (dict(buffer=dict(capacity=0)), "buffer.capacity must be in [1, 10000], got 0"),
        (dict(buffer=dict(capacity=2.5)), "must be an integer"),
        (dict(buffer=dict(similarity="high")), "must be in [0, 1], got 'high'"),
        (dict(buffer=dict(similarity=math.nan)), "got nan"),
    ],
)
def test_parse_config_names_the_invalid_key(settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse_config(LoopConfig, settings)
