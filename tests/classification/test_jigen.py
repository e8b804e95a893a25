"""JiGen against its formula, and the regularizer hooks that it uses."""

import pytest
import torch
from classification_support import assert_same_gradients, build_classifier, make_digit_batch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from mmseg_advstyle.classification import DGClassifier
from mmseg_advstyle.core.structures import TrainingBatch
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.regularizers import Regularizer


def compute_losses_and_batch(model, x, y):
    """Return the losses of a JiGen step, and the batch that it prepared."""
    torch.manual_seed(3)
    batch = model.regularizers[0].prepare_batch(TrainingBatch(x, y))
    torch.manual_seed(3)
    return model.loss(x, y), batch


def test_jigen_shuffles_tiles_and_predicts_the_permutation():
    options = {
        "model.regularizers.0.unshuffled_prob": 0.0,
        "model.regularizers.0.classify_shuffled": True,
    }
    model, (x, y) = build_classifier("digits_jigen", **options), make_digit_batch(5)
    (jigen,) = model.regularizers
    orders = jigen.orders
    assert orders[0].tolist() == [*range(9)] and len(orders) == 31
    assert ((orders[:, None] != orders).sum(2) + 9 * torch.eye(31)).min() >= 7

    def get_tile(image, n):
        return image[:, 1 + n // 3 * 10 : 11 + n // 3 * 10, 1 + n % 3 * 10 : 11 + n % 3 * 10]

    is_gray = torch.arange(9).expand(5, 9) == 4
    for image, puzzle, order in zip(x, jigen.shuffle_tiles(x, orders[1:6], is_gray), orders[1:6]):
        for position in range(9):
            expected = get_tile(image, order[position])
            if position == 4:
                luma = torch.tensor([0.299, 0.587, 0.114]).view(3, 1, 1)
                expected = (expected * luma).sum(0).expand(3, -1, -1)
            assert_close(get_tile(puzzle, position), expected)

    jigen.grayscale_prob = 0
    losses, batch = compute_losses_and_batch(model, x, y)
    indices = batch.auxiliary_targets["permutation"]
    shuffled = jigen.shuffle_tiles(x, orders[indices], is_gray & False)
    puzzle_loss = cross_entropy(jigen.fc(model.backbone(shuffled)[0]), indices)
    assert_close(
        losses, dict(loss=cross_entropy(model(shuffled), y), loss_puzzle=0.7 * puzzle_loss)
    )

    jigen.unshuffled_prob = 0.9
    batch = jigen.prepare_batch(TrainingBatch(torch.zeros(4000, 3, 3, 3), torch.zeros(4000)))
    identity_ratio = (batch.auxiliary_targets["permutation"] == 0).float().mean()
    assert identity_ratio == pytest.approx(0.9 + 0.1 / 31, abs=0.015)


def test_jigen_can_classify_only_unshuffled_images():
    options = {
        "model.regularizers.0.unshuffled_prob": 0.5,
        "model.regularizers.0.grayscale_prob": 0.0,
    }
    model, (x, y) = build_classifier("digits_jigen", **options), make_digit_batch(8)
    losses, batch = compute_losses_and_batch(model, x, y)
    loss, is_unshuffled = losses["loss"], batch.auxiliary_targets["permutation"] == 0
    assert 0 < is_unshuffled.sum() < 8
    assert_same_gradients(
        loss,
        cross_entropy(model(x[is_unshuffled]), y[is_unshuffled]),
        list(model.head.parameters()),
    )
    smoothing_options = {"model.head.loss": dict(type="LabelSmoothLoss", label_smooth_val=0.1)}
    with pytest.raises(InputError, match="classify_shuffled=True"):
        build_classifier("digits_jigen", **smoothing_options).loss(x, y)


def test_regularizer_hooks_prepare_images_and_weight_losses():
    class FirstImageRegularizer(Regularizer):
        def select_layers(self, model):
            return []

        def prepare(self, images):
            return images.flip(3)

        def image_factors(self, count):
            return count * torch.eye(count)[0]

        def forward(self, features):
            return dict(loss_extra=torch.tensor(len(features) + 2.0))

    x, y = make_digit_batch(4)
    model = DGClassifier(
        build_classifier("digits_erm").inner,
        regularizers=[FirstImageRegularizer()],
        precision="fp32",
    )
    expected = dict(loss=cross_entropy(model(x[:1].flip(3)), y[:1]), loss_extra=torch.tensor(2.0))
    assert_close(model.loss(x, y), expected)
