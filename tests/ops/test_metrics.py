import numpy as np
import pytest
import torch
from sklearn import metrics as sklearn_metrics

from mmseg_advstyle.ops import metrics


class NonCPUTensor(torch.Tensor):
    """Selects the code path for GPUs."""

    is_cpu = False


@pytest.mark.parametrize("tensor_type", [torch.Tensor, NonCPUTensor])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64])
def test_confusion_matrix_counts_valid_and_invalid_targets(tensor_type, dtype, monkeypatch):
    monkeypatch.setattr(metrics, "_CHUNK_SIZE", 300)
    targets, predictions = torch.randint(6, (1000,)), torch.randint(5, (1000,))
    targets[::7] = 255
    expected = sklearn_metrics.confusion_matrix(targets, predictions, labels=range(6))[:, :5]
    targets = targets.to(dtype).as_subclass(tensor_type)
    actual = metrics.compute_confusion_matrix(targets, predictions.to(dtype), 5, 255)
    assert actual.tolist() == expected.tolist()


def test_confusion_matrix_ignores_no_class_by_default():
    indices = torch.tensor([255, 299])
    assert metrics.compute_confusion_matrix(indices, indices, 300).trace() == 2


@pytest.mark.parametrize(
    ("compute_scores", "reference"),
    [
        (metrics.compute_precision, sklearn_metrics.precision_score),
        (metrics.compute_recall, sklearn_metrics.recall_score),
        (metrics.compute_f1, sklearn_metrics.f1_score),
        (metrics.compute_iou, sklearn_metrics.jaccard_score),
    ],
)
def test_class_scores_match_scikit_learn(compute_scores, reference):
    targets, predictions = torch.randint(4, (2, 200))
    confusion = metrics.compute_confusion_matrix(targets, predictions, 5)[:-1].numpy()
    expected = [*100 * reference(targets, predictions, average=None), np.nan]
    np.testing.assert_allclose(compute_scores(confusion), expected)
    assert metrics.compute_accuracy(confusion) == (targets == predictions).sum().item() / 2
