import copy

import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import jensenshannon
from support import (
    assert_same_weights,
    build_tiny_segmentor,
    make_data_samples,
    make_images,
    make_labels,
)

from mmseg_advstyle import apis
from mmseg_advstyle.augment import compute_style_statistics
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.regularizers import FeatureRecorder, StyleHallucination
from mmseg_advstyle.regularizers.style_hallucination import sample_farthest_points

HALLUCINATION = dict(type="StyleHallucination", channels=16)
NO_AUGMENTER = {"model.augmenter": None}


def build_regularized_model(regularizer, **options):
    return build_tiny_segmentor(**{"model.regularizers": [regularizer]}, **options).train()


def test_sample_farthest_points_maximizes_the_distance():
    points = torch.tensor([0.0, 1.0, 10.0, 4.0, 9.0, 7.5])[:, None]
    assert sample_farthest_points(points, 4).flatten().tolist() == [0, 10, 4, 7.5]


@pytest.mark.parametrize("options", [{}, NO_AUGMENTER], ids=["advstyle", "alone"])
def test_style_hallucination_mixes_the_basis_in_augmented_images(options, monkeypatch):
    model = build_regularized_model(HALLUCINATION, **options)
    (regularizer,) = model.regularizers
    regularizer.select_basis(torch.rand(20, 32) + 0.5)
    weights, distributions = torch.rand(2, 16).softmax(1), []
    monkeypatch.setattr(
        torch.distributions.Dirichlet, "sample", lambda self: distributions.append(self) or weights
    )
    with (
        FeatureRecorder([model.backbone.relu]) as stem,
        FeatureRecorder([model.backbone.maxpool]) as augmented,
    ):
        model.loss(make_images(2), make_data_samples(make_labels(2)))
    assert (
        len(distributions) == 1 and (distributions[0].concentration == 1 / 16).all()
    )  # not for the input gradient
    pooled = F.max_pool2d(stem[-1], 3, 2, 1)
    mu, sigma = compute_style_statistics(pooled[2:])
    new_mu, new_sigma = (weights @ regularizer.basis).view(2, 2, 16, 1, 1).unbind(1)
    torch.testing.assert_close(augmented[-1][:2], pooled[:2])
    torch.testing.assert_close(augmented[-1][2:], (pooled[2:] - mu) / sigma * new_sigma + new_mu)


def test_style_consistency_is_the_jensen_shannon_divergence():
    model = build_regularized_model(
        dict(type="StyleConsistency", weight=7), **{"model.augmenter.gamma": 3e3}
    )
    with FeatureRecorder([model.decode_head.conv_seg]) as logits:
        loss = model.loss(make_images(2), make_data_samples(make_labels(2)))["loss_consistency"]
    p, q = logits[-1].detach().double().softmax(1).chunk(2)
    expected = 7 * (jensenshannon(p, q, axis=1) ** 2).mean()
    assert expected > 1e-3 and loss.item() == pytest.approx(expected, rel=1e-3)


def test_retrospection_compares_dominated_cells_with_the_teacher():
    model = build_regularized_model(dict(type="Retrospection", weight=2, classes=[1, 2]))
    model.init_weights()
    initial_backbone = copy.deepcopy(model.backbone)
    initial_backbone.eval()
    model.backbone.conv1.weight.data += 0.1
    images, labels = make_images(2, (64, 64)), torch.zeros(2, 64, 64, dtype=torch.long)
    cell_size = 64 // initial_backbone(images)[-1].shape[2]
    labels[0, : 3 * cell_size // 4, :cell_size] = 1  # exactly the coverage
    labels[0, :cell_size, cell_size : cell_size + cell_size // 2] = (
        1  # two classes divide this cell
    )
    labels[0, :cell_size, cell_size + cell_size // 2 : 2 * cell_size] = 2
    labels[1, -cell_size:, -cell_size:] = 2
    with FeatureRecorder([model.backbone]) as features:
        loss = model.loss(images, make_data_samples(labels))["loss_retrospection"]
    errors = (features[-1][-1] - initial_backbone(images)[-1].repeat(2, 1, 1, 1)).square()
    selected_errors = [
        errors[0, :, 0, 0],
        errors[2, :, 0, 0],
        errors[1, :, -1, -1],
        errors[3, :, -1, -1],
    ]
    torch.testing.assert_close(loss, 2 * torch.cat(selected_errors).mean())
    assert model.loss(images, make_data_samples(labels * 0))["loss_retrospection"] == 0
    assert_same_weights(model.regularizers[0].teacher.state_dict(), initial_backbone.state_dict())


@pytest.mark.parametrize(
    ("arguments", "expected"), [({}, (6, 7, *range(11, 19))), (dict(classes=None), None)]
)
def test_retrospection_defaults_to_the_classes_of_the_task(arguments, expected):
    model = build_regularized_model(dict(type="Retrospection", **arguments))
    assert model.regularizers[0].classes == expected


def test_style_hallucination_selects_a_basis_each_epoch_until_the_stop(config, monkeypatch):
    iterations, update_state = [], StyleHallucination.update_state

    def record_update(self, context):
        iterations.append(context.iteration)
        update_state(self, context)

    monkeypatch.setattr(StyleHallucination, "update_state", record_update)
    options = {"model.regularizers": [dict(HALLUCINATION, epochs=1, stop_ratio=0.5)]}
    runner = apis.train(config, work_dir="run", validate=False, options=options)
    assert iterations == [0, 3]  # 7 images in batches of 2, for 8 iterations
    basis = runner.model.regularizers[0].basis
    assert len(basis.unique(dim=0)) == 7


@pytest.mark.parametrize(
    ("regularizer", "options", "remedy"),
    [
        (HALLUCINATION, {}, "MethodScheduleHook"),
        (dict(HALLUCINATION, layer="backbone.stem"), {}, "named_modules"),
        (dict(type="StyleConsistency"), NO_AUGMENTER, "Add an augmenter"),
        (dict(type="Retrospection"), {"model.share": 0.5}, "Remove one"),
    ],
)
def test_regularizer_rejects_an_unsuitable_model(regularizer, options, remedy):
    with pytest.raises(InputError, match=remedy):
        build_regularized_model(regularizer, **options).loss(
            make_images(2), make_data_samples(make_labels(2))
        )
