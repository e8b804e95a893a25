import numpy as np
import pytest
import torch

from mmseg_advstyle.adaptation import compute_threshold
from mmseg_advstyle.segmentation.monitoring.calibration import Calibration
from mmseg_advstyle.segmentation.monitoring.statistics import (
    FrameStatistics,
    compute_autocorrelation,
    compute_frame_statistics,
    compute_layout,
    compute_uncertainty,
)


def test_compute_uncertainty_is_one_minus_the_weighted_expected_iou():
    probabilities = torch.tensor([[0.9, 0.7, 0.2], [0.1, 0.3, 0.8], [0, 0, 0]])[:, None]
    ious, weights = [1.6 / (2 + 1.8 - 1.6), 0.8 / (1 + 1.2 - 0.8)], [1.8**0.75, 1.2**0.75]
    assert compute_uncertainty(probabilities) == pytest.approx(1 - np.average(ious, None, weights))


def test_compute_layout_gives_the_hellinger_distance_of_the_bands():
    first = torch.eye(2)[[0, 0, 1, 1]].T[..., None]
    distances = [
        np.linalg.norm(compute_layout(first) - compute_layout(other))
        for other in (first, first.flip(1), torch.full_like(first, 0.5))
    ]
    assert distances == pytest.approx([0, 1, (1 - 0.5**0.5) ** 0.5])


def test_compute_autocorrelation_separates_noise_and_one_color_from_a_gradient():
    noise = np.random.default_rng(0).integers(0, 4, (3, 64, 64), np.uint8)
    color = np.zeros_like(noise) + np.uint8([0, 90, 255])[:, None, None]
    assert abs(compute_autocorrelation(noise)) < 0.1 and compute_autocorrelation(color) == 0
    assert compute_autocorrelation(noise + np.arange(64, dtype=np.uint8)) > 0.9


def test_compute_frame_statistics_of_nan_logits_are_finite_and_blank():
    statistics = compute_frame_statistics(torch.rand(3, 8, 8), torch.full((2, 4, 4), torch.nan))
    assert (statistics.uncertainty, statistics.layout.sum(), statistics.autocorrelation) == (
        1,
        0,
        0,
    )


def test_calibration_threshold_flags_new_source_frames_at_the_stated_rate():
    generator, flags = np.random.default_rng(0), []
    for _ in range(200):
        frames = [FrameStatistics(generator.random(), generator.random(4), 1) for _ in range(49)]
        calibration = Calibration.from_statistics(frames[:39], "", True)
        threshold = compute_threshold(torch.tensor(calibration.compute_source_scores()), 0.1)
        values = [(f.uncertainty, calibration.compute_distance(f.layout)) for f in frames[39:]]
        flags += list(calibration.compute_scores(np.array(values)) > threshold)
    assert np.mean(flags) == pytest.approx(0.1, abs=0.02)
