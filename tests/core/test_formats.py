from pathlib import Path

import pytest
import torch

from mmseg_advstyle.core import formats
from mmseg_advstyle.core.checkpoint import read_checkpoint
from mmseg_advstyle.errors import InputError


@pytest.mark.parametrize(("version", "expected"), [(1, "ac"), (2, "c"), (3, "c"), (4, "")])
def test_migrate_applies_later_migrations_in_order(version, expected):
    def build_migration(suffix):
        return lambda content: dict(content, text=content["text"] + suffix)

    file_format = formats.Format(4, migrations={3: build_migration("c"), 1: build_migration("a")})
    content = file_format.migrate(dict(format_version=version, text=""), "file")
    assert content == dict(format_version=4, text=expected)


def test_read_checkpoint_checks_version_of_given_format():
    torch.save(dict(meta=dict(advstyle=dict(format_version=9))), "file.pth")
    assert read_checkpoint("file.pth", formats.Format(9))["meta"]["advstyle"]["format_version"] == 9
    with pytest.raises(InputError, match=r"file\.pth was written by a newer"):
        read_checkpoint("file.pth", formats.Format(8))


def test_read_json_reports_remedy_of_its_format():
    Path("state.json").write_text("{")
    with pytest.raises(InputError, match=r"state\.json is damaged.*train a new loop"):
        formats.LOOP_STATE.read_json(Path("state.json"), "rounds")
