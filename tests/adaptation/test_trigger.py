import pytest
import torch

from mmseg_advstyle.adaptation import Trigger


def test_trigger_requires_the_buffer_size_and_the_flag_rate():
    trigger = Trigger(min_buffer_size=10, min_flag_rate=0.2, window_size=20)
    trigger.add_observations(torch.zeros(1), [True])
    assert not trigger.is_due(10)
    trigger.add_observations(torch.zeros(1), [True])
    assert trigger.is_due(10) and not trigger.is_due(9)
    trigger.add_observations(torch.zeros(18), [False] * 18)
    assert not trigger.is_due(10)


def test_trigger_ignores_the_residual_flag_rate_until_it_has_halved():
    trigger = Trigger(min_buffer_size=5, min_flag_rate=0.2, window_size=10)
    trigger.residual_flag_rate, decisions = 0.3, []
    # The learned domain, a harder one, the first, clean, a new one.
    for flagged_count in (3, 5, 3, 1, 3):
        trigger.add_observations(
            torch.zeros(10), [True] * flagged_count + [False] * (10 - flagged_count)
        )
        decisions.append(trigger.is_due(5))
    assert decisions == [False, True, False, False, True]


@pytest.mark.parametrize(
    ("flags", "start"),
    [([0, 1, *[0] * 8, 1, 1, 0, 1], 10), ([1, 0] * 7, 0), ([1] * 25, 5), ([], 0)],
    ids=["sudden shift", "constant mixture", "longer than the window", "empty"],
)
def test_get_shifted_images_starts_at_the_change_point(flags, start):
    trigger = Trigger(min_buffer_size=5, min_flag_rate=0.2, window_size=20)
    trigger.add_observations(torch.arange(len(flags)), map(bool, flags))
    assert trigger.get_shifted_images() == list(range(start, len(flags)))


def test_trigger_subsamples_large_images_across_the_window(monkeypatch):
    images = torch.arange(40)
    monkeypatch.setattr("mmseg_advstyle.adaptation.trigger._MAX_RECENT_BYTES", 4 * images[0].nbytes)
    trigger = Trigger(min_buffer_size=5, min_flag_rate=0.2, window_size=20)
    trigger.add_observations(images, [True] * 40)
    assert trigger.get_shifted_images() == [24, 29, 34, 39]
