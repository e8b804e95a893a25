"""The loop on a toy task, whose model is the range of brightness that it has been trained on."""

import json
import weakref
from dataclasses import dataclass

import pytest
import torch

from mmseg_advstyle.adaptation import (
    AcceptanceCriterion,
    AdaptationLoop,
    AdaptationStrategy,
    Candidate,
    MaxMetricDrop,
    Monitor,
    RoundStore,
    SampleBuffer,
    Trigger,
)
from mmseg_advstyle.errors import InputError, LockError


@dataclass
class BrightnessPrediction:
    flagged: bool


@dataclass
class BrightnessMonitor(Monitor):
    max_brightness: int

    def predict_batch(self, images):
        return [BrightnessPrediction(int(image.max()) > self.max_brightness) for image in images]


class BrightnessStrategy(AdaptationStrategy):
    """Extends the range to the darkest buffered image. Each added level costs 0.001 accuracy."""

    def load_monitor(self, round_directory):
        return BrightnessMonitor(int((round_directory / "model.txt").read_text()))

    def train_candidate(self, context):
        self.context = context
        brightness = min(int(image.max()) for image in context.buffer)
        path = context.output_directory / "model.txt"
        validation = dict(accuracy=1 - (brightness - 50) / 1000)
        return Candidate(validation, lambda: path.write_text(str(brightness)), dict(gain=1))


def make_images(*brightness_values):
    """Return noise images of different sizes, with these maxima."""
    images = [torch.randint(50, (3, 20 + i, 60 - i)).byte() for i in range(len(brightness_values))]
    for image, brightness in zip(images, brightness_values):
        image[0, 0, 0] = brightness
    return images


def open_loop(*criteria):
    criteria = [MaxMetricDrop(dict(accuracy=0.1)), *criteria]
    store = RoundStore.read_directory("loop")
    return AdaptationLoop(store, BrightnessStrategy(), Trigger(3, 0.5, 6), criteria)


def run_round(loop, *brightness_values):
    loop.process_batch(make_images(*brightness_values))
    return loop.run_round()


@pytest.fixture(autouse=True)
def initial_round(isolated):
    with RoundStore.create_directory("loop", dict(name="toy")) as store:
        store.pending_directory.mkdir(parents=True)
        (store.pending_directory / "model.txt").write_text("50")
        store.commit_round("trained", dict(accuracy=1.0), [])


def test_loop_buffers_flagged_images_and_commits_an_accepted_round():
    images = make_images(50, 100, 100, 100)
    with open_loop() as loop:
        assert [item.flagged for item in loop.process_batch(images[:3])] == [False, True, True]
        assert not loop.is_adaptation_due()
        loop.process_batch(images[3:])
        assert loop.is_adaptation_due()
        record = loop.run_round()
        context = loop.strategy.context
        assert (context.parent_directory.name, context.output_directory.name) == ("0000", "0001")
        assert all(torch.equal(*pair) for pair in zip(context.buffer, images[1:], strict=True))
        assert (loop.monitor.max_brightness, len(loop.buffer)) == (100, 0)
    assert (record.index, record.parent, record.accepted) == (1, 0, True)
    assert record.details == dict(seed=context.seed, gain=1)
    store = RoundStore.read_directory("loop")
    assert (store.rounds[1], store.current_index, store.settings) == (record, 1, dict(name="toy"))


def test_run_round_measures_the_residual_flag_rate_since_the_shift():
    with open_loop() as loop:
        run_round(loop, 50, 50, 100, 100, 100, 120)
        assert loop.trigger.residual_flag_rate == 1 / 4


def test_run_round_rejects_drops_that_accumulate_since_round_0():
    with open_loop() as loop:
        assert run_round(loop, 120).accepted
        record = run_round(loop, 190)
        assert not record.accepted
        assert record.notes == ["Source accuracy fell from 1.000 to 0.860."]
        assert (loop.store.current_index, loop.monitor.max_brightness) == (1, 120)
        assert not (loop.store.get_round_directory(2) / "model.txt").exists()
        with pytest.raises(InputError, match=r"Round 2 has no model\. .* are 0, 1\."):
            loop.roll_back(2)


def test_run_round_applies_every_criterion():
    class RejectAll(AcceptanceCriterion):
        def find_violations(self, validation, references):
            return ["The classes collapsed."]

    with open_loop(RejectAll()) as loop:
        assert run_round(loop, 60).notes == ["The classes collapsed."]


def test_run_round_refuses_an_empty_buffer():
    with open_loop() as loop, pytest.raises(InputError, match=r"buffer .*0001.* is empty"):
        loop.run_round()


def test_run_round_repeats_with_the_same_inputs_after_a_failed_commit(monkeypatch):
    with open_loop() as loop, monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr("mmseg_advstyle.adaptation.store.write_json", None)
        run_round(loop, 100, 110)
    seed = loop.strategy.context.seed
    with open_loop() as loop:
        assert (loop.monitor.max_brightness, len(loop.buffer)) == (50, 2)
        assert loop.run_round().details["seed"] == seed


def test_roll_back_follows_parents_or_selects_a_round():
    with open_loop() as loop:
        run_round(loop, 60)
        assert loop.roll_back() == 0
        assert run_round(loop, 70).parent == 0
        assert (loop.roll_back(), loop.monitor.max_brightness) == (0, 50)
        with pytest.raises(InputError, match="Round 0 has no parent"):
            loop.roll_back()
        assert (loop.roll_back(1), loop.monitor.max_brightness) == (1, 60)


def test_commit_update_keeps_the_buffer():
    with open_loop() as loop:
        loop.process_batch(make_images(100, 110))
        (loop.store.pending_directory / "model.txt").write_text("55")
        assert loop.commit_update("edited", dict(accuracy=1.0), []).index == 1
        assert (loop.monitor.max_brightness, len(loop.buffer)) == (55, 2)


def test_loop_retains_no_input_image():
    with open_loop() as loop:
        images = make_images(100, 50)
        references = [weakref.ref(image) for image in images]
        loop.process_batch(images)
        del images
        assert [reference() for reference in references] == [None, None]
        assert len(SampleBuffer(loop.store.get_buffer_directory())) == 1


def test_store_refuses_a_second_writer_and_a_second_creation():
    with open_loop(), pytest.raises(LockError, match="Another process"):
        open_loop()
    with (
        pytest.raises(InputError, match="contains a trained loop"),
        RoundStore.create_directory("loop", {}),
    ):
        pass


def test_acquire_lock_rereads_the_state():
    store = RoundStore.read_directory("loop")
    with open_loop() as loop:
        run_round(loop, 60)
    with store.acquire_lock():
        assert store.current_index == 1


def test_read_directory_refuses_a_newer_or_missing_state():
    path = RoundStore("loop").state_path
    path.write_text(json.dumps(dict(json.loads(path.read_text()), format_version=99)))
    with pytest.raises(InputError, match="newer"):
        RoundStore.read_directory("loop")
    with pytest.raises(InputError, match=r"other has no state\.json"):
        RoundStore.read_directory("other")


def test_prune_rounds_keeps_round_0_the_current_round_and_the_pending_buffer():
    with open_loop() as loop:
        for brightness in (60, 70, 80, 250, 90):
            run_round(loop, brightness)
        loop.roll_back(2)
        loop.process_batch(make_images(100))
        store = loop.store
        assert store.prune_rounds(keep_count=1) == [1, 3, 4]
        assert store.prune_rounds() == [5]
        store.get_round_directory(3).mkdir()  # as after an interrupted deletion
        assert (store.prune_rounds(), store.prune_rounds()) == ([3], [])
    directories = sorted(path.name for path in (store.directory / "rounds").iterdir())
    assert directories == ["0000", "0002", "0006"]
    with open_loop() as loop:
        assert [item.index for item in loop.store.rounds if item.pruned] == [1, 3, 4, 5]
        assert "pruned" not in loop.store.rounds[1].details
        with pytest.raises(InputError, match=r"Round 1 was pruned.* are 0, 2\."):
            loop.roll_back()
        assert (loop.monitor.max_brightness, loop.run_round().index) == (70, 6)
        assert loop.roll_back(0) == 0
