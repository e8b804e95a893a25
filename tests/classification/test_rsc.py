"""RSC against its formula."""

from types import SimpleNamespace

import pytest
import torch
from classification_support import assert_same_gradients
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from mmseg_advstyle.classification import RSCHead
from mmseg_advstyle.errors import InputError


@pytest.mark.parametrize(("spatial", "epoch", "masked_count"), [(True, 9, 3), (False, 10, 5)])
def test_rsc_masks_the_most_predictive_features(spatial, epoch, masked_count, monkeypatch):
    head, y = RSCHead(num_classes=7, in_channels=512), torch.arange(10) % 7
    features = (3 * torch.randn(10, 512, 7, 7)).relu().requires_grad_()

    def compute_logits(x):
        return head.fc(x.mean((2, 3)))

    scores = torch.autograd.grad(compute_logits(features)[range(10), y].sum(), features)[0].mean(
        (2, 3)
    )
    masks = torch.ones(10, 512, 49)
    for mask, channel_scores, feature in zip(masks, scores, features.flatten(2)):
        if spatial:
            mask[:, (channel_scores @ feature).argsort(descending=True)[:17]] = 0
        else:
            mask[channel_scores.argsort(descending=True)[:160]] = 0
    masks = masks.view_as(features)
    decreases = (compute_logits(features).softmax(1) - compute_logits(features * masks).softmax(1))[
        range(10), y
    ]
    masks[decreases.argsort(descending=True)[masked_count:]] = 1

    monkeypatch.setattr("random.random", lambda: 0.0 if spatial else 0.9)
    with pytest.raises(InputError, match="RSCHead needs updates"):
        head.loss((features,), y)
    head.is_scheduled = True
    head.update_state(SimpleNamespace(epoch=epoch))
    expected = cross_entropy(compute_logits(features * masks), y)
    assert_same_gradients(head.loss((features,), y)["loss"], expected, [features, head.fc.weight])
    assert_close(head((features,)), compute_logits(features))
