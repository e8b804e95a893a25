from itertools import permutations
from statistics import fmean

import pytest
import torch

from mmseg_advstyle.classification import CCSA, DSNE
from mmseg_advstyle.core.structures import TrainingBatch
from mmseg_advstyle.errors import InputError


def compute_ccsa(distances, labels):
    pairs = list(permutations(range(len(labels)), 2))
    same = [distances[i][j] ** 2 for i, j in pairs if labels[i] == labels[j]]
    different = [max(0, 1 - distances[i][j]) ** 2 for i, j in pairs if labels[i] != labels[j]]
    return 0.25 / 0.75 * (0.25 * fmean(same or [0]) + 0.75 * fmean(different or [0]))


def compute_dsne(distances, labels):
    losses = []
    for row, anchor in zip(distances, labels):
        same = max(distance for distance, label in zip(row, labels) if label == anchor)
        other = min((d for d, label in zip(row, labels) if label != anchor), default=max(row))
        losses.append(max(0, same**2 - other**2 + 1))
    return 0.1 / 0.9 * fmean(losses)


@pytest.mark.parametrize("labels", [[0, 1, 0, 2, 1, 0], [0] * 6, list(range(6))])
@pytest.mark.parametrize(
    ("method", "compute_expected"), [(CCSA(), compute_ccsa), (DSNE(), compute_dsne)]
)
def test_metric_loss_matches_its_formula(method, compute_expected, labels):
    embeddings = 50 + 0.4 * torch.randn(6, 4)
    embeddings[1] = embeddings[0]  # the square root has no derivative at a distance of 0
    distances = torch.cdist(embeddings.double(), embeddings.double()).tolist()
    batch = TrainingBatch(embeddings.requires_grad_(), torch.tensor(labels))
    with torch.autocast("cpu", torch.bfloat16):
        (loss,) = method.compute_losses([(embeddings,)], batch).values()
    assert loss.item() == pytest.approx(compute_expected(distances, labels), rel=1e-3)
    assert torch.autograd.grad(loss, embeddings)[0].isfinite().all()


def test_metric_loss_rejects_soft_labels():
    batch = TrainingBatch(torch.zeros(2, 4), torch.eye(2))
    with pytest.raises(InputError, match=r"one class index for each image, got .* \(2, 2\)"):
        CCSA().compute_losses([(batch.images,)], batch)
