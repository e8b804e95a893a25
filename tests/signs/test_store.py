import json
import shutil

import pytest
import torch
from file_limits import limit_file_size
from format_support import V1_DIRECTORY

from mmseg_advstyle.errors import WriteError
from mmseg_advstyle.signs import SignLoop
from mmseg_advstyle.signs.store import SignStore, read_replay_buffer


def test_store_migrates_version_1_settings_and_keeps_the_other_keys():
    directory = shutil.copytree(V1_DIRECTORY / "signs", "loop")
    store = SignStore.read_directory(directory)
    assert store.settings["retrain"]["class_balance_power"] == 0.5
    original = json.loads(store.state_path.read_text())
    with SignLoop(directory, device="cpu") as loop:
        loop.run_round()
    rewritten = json.loads(store.state_path.read_text())
    assert (original["format_version"], rewritten["format_version"]) == (1, 4)
    assert rewritten["rounds"][:2] == original["rounds"]
    assert list(rewritten["rounds"][2]) == list(original["rounds"][1])
    for filename in ("memory.pth", "samples.pth", "model.pth"):
        old, new = (torch.load(store.get_round_directory(index) / filename) for index in (1, 2))
        assert list(new) == list(old)
    assert list(new["calibration"]) == list(old["calibration"])


@pytest.mark.parametrize("version", [1, 3])
def test_earlier_loop_predicts_rolls_back_and_adapts(version):
    fixtures = V1_DIRECTORY.with_name(f"format_v{version}")
    expected = torch.load(fixtures / "signs_expected.pth", weights_only=True)
    shutil.copytree(fixtures / "signs", "moved")
    with SignLoop("moved", device="cpu") as loop:
        assert loop.store.current_index == 1
        assert (len(loop.buffer), len(loop.splits.validation)) == (3, 24)
        for index in (0, 1):
            assert loop.roll_back(index) == index
            loop.monitor.model.precision = "fp32"
            predictions = loop.monitor.predict_batch(expected["images"])
            for actual, stored in zip(predictions, expected["verdicts"][index], strict=True):
                assert (actual.nearest, actual.flagged) == (stored["nearest"], stored["flagged"])
                assert actual.distance == pytest.approx(stored["distance"], rel=0.02)
        record = loop.run_round()
        assert (record.index, record.parent, record.details["styles"]) == (2, 1, 3)
        assert read_replay_buffer(loop.store.get_round_directory()).round_count == 2


@pytest.mark.parametrize(("byte_count", "suffix"), [(500, r"\.log"), (30_000, r"\.pth")])
def test_run_round_on_a_full_disk_names_the_file_and_keeps_the_state(
    loop_directory, rusty_samples, byte_count, suffix
):
    options = {"retrain.iterations": 4, "augment.copies": 1}
    with SignLoop(loop_directory, device="cpu", options=options) as loop:
        loop.buffer.add_images(rusty_samples.images[:12])
        with (
            pytest.raises(WriteError, match=f"{suffix}: File too large"),
            limit_file_size(byte_count),
        ):
            loop.run_round()
    with SignLoop(loop_directory, device="cpu") as loop:
        assert len(loop.store.rounds) == 1 and len(loop.buffer) > 0
