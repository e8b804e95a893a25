"""SIGTERM, as a scheduler sends it to every process of a job."""

import itertools
import signal
from pathlib import Path

import pytest
import termination_workers
from support import assert_same_weights, read_weights, run_on_two_ranks

from mmseg_advstyle import apis
from mmseg_advstyle.engine.termination import TerminationRequest


def test_sigterm_saves_the_iteration_and_resumes_exactly(config, run):
    previous_handler = signal.getsignal(signal.SIGTERM)
    options = termination_workers.build_options(3, "train_dataloader.num_workers", 2)
    with pytest.raises(SystemExit) as exit_info:
        apis.train(config, work_dir="w", options=options)
    assert exit_info.value.code == 143
    assert [path.name for path in Path("w").glob("*.pth")] == ["iter_3.pth"]
    assert signal.getsignal(signal.SIGTERM) == previous_handler
    apis.train(config, work_dir="w", resume=True, options=options)
    assert_same_weights(read_weights("w/iter_8.pth"), read_weights(run / "iter_8.pth"))


def test_sigterm_waits_for_an_accumulated_update(config):
    options = termination_workers.build_options(1, "optim_wrapper.accumulative_counts", 2)
    with pytest.raises(SystemExit):
        apis.train(config, work_dir="w", options=options)
    assert [path.name for path in Path("w").glob("*.pth")] == ["iter_2.pth"]


def test_sigterm_on_one_rank_stops_both(config, tmp_path):
    run_on_two_ranks(termination_workers.train_until_sigterm, config, tmp_path)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["iter_3.pth"]


@pytest.mark.parametrize("validate", [True, False])
def test_sigterm_during_the_last_save_still_exits(config, monkeypatch, validate):
    poll = TerminationRequest.poll
    poll_counter = itertools.count(1)

    def signal_after_last_poll(request):
        result = poll(request)
        if next(poll_counter) == 8:
            signal.raise_signal(signal.SIGTERM)
        return result

    monkeypatch.setattr(TerminationRequest, "poll", signal_after_last_poll)
    with pytest.raises(SystemExit):
        apis.train(config, work_dir="w", validate=validate)
    assert Path("w/iter_8.pth").exists() and not Path("w/report.json").exists()
