import os
from pathlib import Path

import pytest
import torch
from mmengine.logging import HistoryBuffer

from mmseg_advstyle import apis
from mmseg_advstyle.core import formats
from mmseg_advstyle.core.checkpoint import has_format_version, read_checkpoint, write_checkpoint
from mmseg_advstyle.errors import InputError


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_commands_never_run_code_in_checkpoint(config, run):
    checkpoint = torch.load(run / "iter_4.pth", weights_only=True)
    Path("w").mkdir()
    torch.save(dict(checkpoint, extra=Payload()), "w/iter_4.pth")
    weights = dict(type="Pretrained", checkpoint="w/iter_4.pth")
    for command in (
        lambda: apis.test(config, "w/iter_4.pth", work_dir="t"),
        lambda: apis.train(config, work_dir="w", resume=True),
        lambda: apis.train(
            config, work_dir="t", options={"model.backbone.init_cfg": dict(weights, _delete_=True)}
        ),
        lambda: apis.train(config, work_dir="t", options={"model.decode_head.init_cfg": weights}),
    ):
        with pytest.raises(InputError, match="could run code"):
            command()
    checkpoint["meta"]["config"] = "open('ran', 'w').close()"
    torch.save(checkpoint, "w/iter_4.pth")
    apis.train(config, work_dir="w", validate=False, options={"resume": True})
    assert not Path("ran").exists()


def test_read_checkpoint_opens_stock_log_objects():
    log = dict(log_scalars={"train/loss": HistoryBuffer([0.5], [1])})
    torch.save(dict(state_dict={"w": torch.ones(1)}, message_hub=log), "stock.pth")
    assert read_checkpoint("stock.pth")["state_dict"]["w"] == 1


def test_read_checkpoint_reports_corrupt_or_newer_file(run):
    Path("truncated.pth").write_bytes((run / "iter_4.pth").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"truncated\.pth is damaged"):
        read_checkpoint("truncated.pth")
    Path("page.pth").write_text("<html>Not found</html>")
    with pytest.raises(InputError, match="is no checkpoint"):
        read_checkpoint("page.pth")
    torch.save(
        dict(meta=dict(advstyle=dict(format_version=formats.CHECKPOINT.version + 1))), "new.pth"
    )
    with pytest.raises(InputError, match="newer"):
        read_checkpoint("new.pth")


@pytest.mark.parametrize("is_zip", [True, False])
def test_read_checkpoint_refuses_pickled_code_in_both_file_formats(is_zip):
    torch.save(dict(extra=Payload()), "file.pth", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint("file.pth")
    assert not has_format_version(Path("file.pth")) and not Path("ran").exists()


def test_write_checkpoint_adds_version_and_keeps_metadata():
    write_checkpoint("file.pth", dict(meta=dict(seed=1, advstyle=dict(a=2))), formats.Format(7))
    meta = torch.load("file.pth", weights_only=True)["meta"]
    assert meta == dict(seed=1, advstyle=dict(a=2, format_version=7))
    assert has_format_version(Path("file.pth"))
