import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from mmseg_advstyle.adaptation import compute_track_threshold
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs import SignMonitor, UnfamiliarSignWarning
from mmseg_advstyle.signs.config import MonitorConfig
from mmseg_advstyle.signs.datasets.images import to_array
from mmseg_advstyle.signs.monitor import Calibration, MonitorScores, estimate_temperature

TOLERANCES = dict(atol=1e-4, rtol=1e-4)


def test_compute_scores_follows_equations_2_and_3(monitor, rusty_samples):
    model, images = monitor.model, rusty_samples.images
    distances = torch.cdist(model.embed(images).double(), monitor.prototype_embeddings.double())
    confidences = (-(distances**2) / monitor.calibration.temperature).softmax(1).amax(1)
    scores = monitor.compute_scores(images)
    assert torch.equal(scores.labels, model(images, mode="predict"))
    prototype_scores = SignMonitor(model, monitor.calibration).compute_scores(images)
    assert_close(prototype_scores.distances, distances.amin(1), **TOLERANCES)
    assert_close(scores.log_odds.sigmoid(), confidences, **TOLERANCES)
    assert torch.equal(monitor.compute_novelty(scores) > 1, monitor.compute_flags(scores))


def test_from_splits_uses_centroids_and_else_prototypes(monitor, splits, rusty_samples):
    model, train = monitor.model, splits.train[splits.train.labels > 0]
    centroids = [model.embed(train.images[train.labels == label]).mean(0) for label in (1, 2, 3)]
    anchors = torch.stack([monitor.prototype_embeddings[0], *centroids])
    config = MonitorConfig(centroids=True)
    calibrated = SignMonitor.from_splits(model, splits._replace(train=train), config)
    scores = calibrated.compute_scores(rusty_samples.images)
    expected = (model.embed(rusty_samples.images) - anchors[scores.labels]).norm(dim=1)
    assert_close(scores.distances.float(), expected, **TOLERANCES)


def test_stored_monitor_measures_to_the_nearest_training_image_of_the_class(
    monitor, splits, rusty_samples
):
    scores, embed = monitor.compute_scores(rusty_samples.images), monitor.model.embed
    distances = torch.cdist(
        embed(rusty_samples.images).double(), embed(splits.train.images).double()
    )
    distances[scores.labels[:, None] != splits.train.labels] = math.inf
    assert_close(scores.distances, distances.amin(1), **TOLERANCES)


@pytest.mark.parametrize("ratio", [0.25, 0.5])
def test_from_splits_divides_the_false_alarm_rate(monitor, splits, ratio):
    calibrated = SignMonitor.from_splits(monitor.model, splits, MonitorConfig(0.8, ratio))
    scores = calibrated.compute_scores(splits.validation.images)
    track_count = len(splits.validation.tracks.unique())
    assert calibrated.calibration[1:3] == (
        compute_track_threshold(scores.distances, track_count, 0.8 * (1 - ratio)),
        -compute_track_threshold(-scores.log_odds, track_count, 0.8 * ratio),
    )
    assert torch.equal(calibrated.compute_novelty(scores) > 1, calibrated.compute_flags(scores))


def test_from_splits_without_a_confidence_test_ranks_by_distance(monitor, splits):
    calibrated = SignMonitor.from_splits(monitor.model, splits, MonitorConfig(0.4, 0.0))
    scores = calibrated.compute_scores(splits.validation.images)
    assert calibrated.calibration.min_log_odds == -math.inf
    assert torch.equal(calibrated.compute_novelty(scores).argsort(), scores.distances.argsort())


@pytest.mark.parametrize(("ratio", "count"), [(0.5, 1999), (0.0, 999)])
def test_from_splits_names_the_required_validation_size(monitor, splits, ratio, count):
    with pytest.raises(InputError, match=f"requires {count} validation images"):
        SignMonitor.from_splits(monitor.model, splits, MonitorConfig(0.001, ratio))


def test_compute_flags_flags_either_test_and_nan(untrained_model):
    monitor = SignMonitor(untrained_model, Calibration(max_distance=2, min_log_odds=1))
    scores = MonitorScores(None, torch.tensor([2, 3, 2, math.nan]), torch.tensor([1, 1, 0, 1]))
    assert monitor.compute_flags(scores).tolist() == [False, True, True, True]


def test_estimate_temperature_recovers_the_true_value():
    logits = torch.rand(4000, 5).double() * -40
    labels = torch.multinomial((logits / 6).softmax(1), 1)[:, 0]
    assert estimate_temperature(logits, labels) == pytest.approx(6, rel=0.1)


def test_monitor_warns_and_labels_flagged_signs_unsure(monitor, splits, rusty_samples):
    with pytest.warns(UnfamiliarSignWarning):
        degraded = monitor(map(to_array, rusty_samples.images))
        clean = monitor(map(to_array, splits.stream.images))
    assert sum(item.flagged for item in degraded) > 20
    assert sum(item.flagged for item in clean) < 8
    for item in degraded + clean:
        assert item.label == ("unsure" if item.flagged else item.nearest)


@pytest.mark.parametrize(
    ("images", "message"), [([np.zeros((8, 8, 3))], "uint8"), ("a.png", "must be a list")]
)
def test_monitor_refuses_invalid_input(untrained_model, images, message):
    with pytest.raises(InputError, match=message):
        SignMonitor(untrained_model, Calibration())(images)
