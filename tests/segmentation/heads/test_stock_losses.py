import pytest
import torch
import torch.nn.functional as F
from support import make_data_samples, make_labels

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation.heads.auxiliary import DeepSupervisionHead
from mmseg_advstyle.segmentation.heads.stock_losses import check_stock_losses

CLASS_WEIGHT = [1.0, 2, 1, 1, 1, 3]


def build_head(**settings):
    return DeepSupervisionHead(**{"in_channels": 2, "channels": 2, "num_classes": 6, **settings})


@pytest.mark.parametrize("settings", [{}, dict(type="CrossEntropyLoss", avg_non_ignore=True)])
def test_stock_loss_with_class_weights_is_the_scaled_weighted_mean(settings):
    head = build_head(loss_decode=dict(settings, class_weight=CLASS_WEIGHT))
    logits, target = torch.randn(2, 6, 32, 40), make_labels(2)
    expected = 0.4 * F.cross_entropy(logits, target, torch.tensor(CLASS_WEIGHT), ignore_index=255)
    torch.testing.assert_close(
        head.loss_by_feat(logits, make_data_samples(target))["loss_ce"], expected
    )


@pytest.mark.parametrize(
    "settings",
    [
        dict(sampler=dict(type="OHEMPixelSampler", thresh=0.7, min_kept=10)),
        dict(loss_decode=[dict(class_weight=CLASS_WEIGHT), dict(type="DiceLoss")]),
        dict(loss_decode=dict(type="LovaszLoss", reduction="none")),
        dict(loss_decode=dict(type="TverskyLoss")),
    ],
)
def test_stock_loss_is_lower_for_correct_logits(settings):
    head, target = build_head(**settings), make_labels(2)
    correct = 5.0 * F.one_hot(target.clamp(max=5), 6).permute(0, 3, 1, 2).contiguous()
    correct_losses, incorrect_losses = (
        head.loss_by_feat(logits, make_data_samples(target))
        for logits in (correct, correct.roll(1, 1))
    )
    assert all(
        correct_losses[key] < incorrect_losses[key] for key in correct_losses.keys() - {"acc_seg"}
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(loss_decode=dict(class_weight=[1, 2])), "2 values"),
        (dict(loss_decode=dict(type="FocalLoss")), "needs a GPU"),
        (dict(loss_decode=dict(type="OhemCrossEntropy")), "OHEMPixelSampler"),
        (dict(loss_decode=dict(type="DiceLoss"), num_classes=2, out_channels=1), "out_channels=2"),
    ],
)
def test_check_stock_losses_rejects_unusable_losses(settings, message):
    with pytest.raises(InputError, match=message):
        check_stock_losses(build_head(**settings))
