import pytest
import torch

from mmseg_advstyle.signs.metrics import compute_classification_scores, compute_detection_scores


def test_classification_scores_find_overpredicted_classes():
    targets, predictions = torch.tensor([0] * 2 + [1] * 10), torch.tensor([0] * 8 + [1] * 4)
    scores = compute_classification_scores(targets, predictions, ["ring", "stop", "absent"])
    assert scores["f1"] == pytest.approx((0.4 + 4 / 7) / 2) and scores["accuracy"] == 0.5
    assert (scores["precision"], scores["recall"]) == pytest.approx((0.625, 0.7))
    assert scores["catch_all"] == {"ring": dict(predicted=8, true=2)}
    assert scores["class_f1"]["ring"] == 40 and scores["class_f1"]["absent"] is None


def test_detection_scores_follow_the_roc_curve():
    scores = compute_detection_scores(torch.tensor([0.0, 1, 2, 3]), torch.tensor([2.5, 4]))
    assert (scores["auroc"], scores["fpr_at_95_tpr"]) == (7 / 8, 0.25)
