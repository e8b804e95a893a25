import os
import shutil
import signal
from dataclasses import replace

import pytest
import torch
from support import assert_same_weights, save_image

from mmseg_advstyle.adaptation import store
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs import SignLoop, UnfamiliarSignWarning, load_monitor
from mmseg_advstyle.signs.datasets.images import to_array
from mmseg_advstyle.signs.datasets.synthetic import draw_sign
from mmseg_advstyle.signs.metrics import evaluate_model
from mmseg_advstyle.signs.store import read_replay_buffer


def load_weights(directory):
    return load_monitor(directory, "cpu").model.state_dict()


def test_watch_adapts_and_recalibrates(loop_directory, trained_directory, splits, rusty_samples):
    with SignLoop(loop_directory, device="cpu") as loop, pytest.warns(UnfamiliarSignWarning):
        initial_monitor = loop.monitor
        list(loop.watch(map(to_array, splits.stream.images)))
        assert len(loop.store.rounds) == 1
        predictions = list(loop.watch(map(to_array, rusty_samples.images[:24])))
        assert len(predictions) == 24 and loop.store.current_index == 1
        assert evaluate_model(loop.monitor.model, splits.validation)["f1"] > 0.9
        assert loop.monitor.calibration != initial_monitor.calibration
        assert load_monitor(loop_directory).calibration == loop.monitor.calibration
        assert len(read_replay_buffer(loop.store.get_round_directory()).samples) == 60
        old_rate, new_rate = (
            monitor.compute_flags(monitor.compute_scores(rusty_samples.images)).double().mean()
            for monitor in (initial_monitor, loop.monitor)
        )
        assert 0 < new_rate < old_rate
        assert loop.trigger.residual_flag_rate == pytest.approx(new_rate.item(), abs=0.3)
        assert loop.roll_back() == 0
        assert_same_weights(loop.monitor.model.state_dict(), load_weights(trained_directory))


def test_loop_starts_no_round_at_a_low_flag_rate(loop_directory, splits, rusty_samples):
    with SignLoop(loop_directory) as loop:
        for _ in range(3):
            loop.process_batch(splits.train.images)
        loop.process_batch(rusty_samples.images[:24])
        assert len(loop.buffer) >= 12 and not loop.is_adaptation_due()
        for _ in range(3):
            loop.process_batch(rusty_samples.images)
        assert loop.is_adaptation_due()


def test_run_round_rejects_a_regression(loop_directory, trained_directory, rusty_samples):
    options = {"retrain.optimizer.weight_decay": 300, "retrain.iterations": 10}
    with SignLoop(loop_directory, options=options) as loop:
        loop.process_batch(rusty_samples.images)
        record = loop.run_round()
    assert not record.accepted and "Clean accuracy fell" in record.notes[0]
    assert_same_weights(load_weights(loop_directory), load_weights(trained_directory))


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd's threads do not survive a fork")
def test_run_round_after_sigkill_matches_an_uninterrupted_round(
    loop_directory, trained_directory, rusty_samples
):
    arguments = dict(device="cpu", options={"retrain.iterations": 3})
    with SignLoop(loop_directory, **arguments) as loop:
        loop.process_batch(rusty_samples.images)
    reference_directory = shutil.copytree(loop_directory, "reference")
    if not (child_pid := os.fork()):
        try:
            store.write_json = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
            SignLoop(loop_directory, **arguments).run_round()
        finally:
            os._exit(1)
    assert os.waitpid(child_pid, 0)[1] == signal.SIGKILL
    assert (loop_directory / "rounds/0001/model.pth").exists()
    assert_same_weights(load_weights(loop_directory), load_weights(trained_directory))
    for directory in (loop_directory, reference_directory):
        with SignLoop(directory, **arguments) as loop:
            assert loop.run_round().index == loop.store.current_index == 1
    assert_same_weights(load_weights(loop_directory), load_weights(reference_directory))


@pytest.mark.filterwarnings("ignore:.*look unfamiliar")
def test_add_class_requires_only_a_prototype(loop_directory, tmp_path, rusty_samples):
    path = save_image(tmp_path / "Exit.png", draw_sign("warning", "O"))
    with SignLoop(loop_directory, options={"retrain.iterations": 2}) as loop:
        loop.process_batch(rusty_samples.images)
        buffer_size = len(loop.buffer)
        loop.add_class(path)
        assert load_monitor(loop_directory)([path])[0].nearest == "Exit"
        assert len(loop.buffer) == buffer_size
        with pytest.raises(InputError, match="The class Exit already exists"):
            loop.add_class(path)
        assert loop.run_round().parent == 1


def test_add_class_reports_a_regression(loop_directory, tmp_path, monkeypatch, splits, prototypes):
    # A validation image as the new prototype guarantees that this image is misclassified.
    prototype = replace(prototypes.select([0]), names=("new",), images=splits.validation.images[:1])
    monkeypatch.setattr("mmseg_advstyle.signs.loop.build_prototypes", lambda *_: prototype)
    with SignLoop(loop_directory, options={"gate.accuracy": 0}) as loop:
        record = loop.add_class(save_image(tmp_path / "new.png", draw_sign("limit", "30")))
    assert record.accepted and "Clean accuracy fell" in record.notes[0]


def test_create_refuses_a_trained_loop(loop_directory, sign_config):
    with pytest.raises(InputError, match="contains a trained loop"):
        SignLoop.create(sign_config, loop_directory)
