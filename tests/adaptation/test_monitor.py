from statistics import fmean

import pytest
import torch

from mmseg_advstyle.adaptation import (
    check_calibration_size,
    compute_threshold,
    compute_track_threshold,
)
from mmseg_advstyle.errors import InputError


def test_compute_threshold_gives_the_false_alarm_rate_on_new_scores():
    rates = [1 - compute_threshold(scores, 0.05) for scores in torch.rand(2000, 59)]
    assert fmean(rates) == pytest.approx(0.05, abs=0.003)


@pytest.mark.parametrize("frame_count", [1, 10])
def test_compute_track_threshold_holds_the_rate_in_19_of_20_calibrations(frame_count):
    tracks = torch.rand(1000, 200, generator=torch.Generator().manual_seed(0))
    frames = tracks.repeat_interleave(frame_count, 1)  # fully correlated, the worst case
    rates = torch.tensor([1 - compute_track_threshold(scores, 200, 0.05) for scores in frames])
    assert 0.95 < (rates <= 0.05).float().mean() < 0.99


def test_compute_track_threshold_is_the_largest_score_for_few_tracks():
    assert compute_track_threshold(torch.arange(400.0), 20, 0.05) == 399


def test_check_calibration_size_names_the_required_count():
    check_calibration_size(39, 0.05, min_ratio=0.5)
    with pytest.raises(InputError, match="requires 39 validation images, got 38"):
        check_calibration_size(38, 0.05, min_ratio=0.5)
    with pytest.raises(InputError, match=r"must be in \(0, 1\), got 0"):
        check_calibration_size(38, 0)
