import itertools

import numpy as np
import pytest
import torch
from support import ISW as WITH_ISW
from support import build_tiny_segmentor, make_data_samples, make_images, make_labels

from mmseg_advstyle.apis import train
from mmseg_advstyle.core.seeding import STATISTICS_STREAM, derive_seed
from mmseg_advstyle.data.sampler import SeededIndex
from mmseg_advstyle.engine.hooks.method_schedule import build_schedule_context
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.regularizers.isw import (
    _PhotometricPairs,
    compute_covariance,
    select_sensitive_entries,
)


def compute_reference_covariance(image):
    rows = image.flatten(1)
    return rows @ rows.T / (rows.shape[1] - 1) + 1e-5 * torch.eye(len(rows))


def test_isw_loss_and_gradient_match_the_formula():
    isw = build_tiny_segmentor(**WITH_ISW).regularizers[0]
    isw.fit_masks([[torch.rand(mask.shape) for mask in isw.masks]])
    features = [torch.randn(3, len(mask), 5, 4, requires_grad=True) for mask in isw.masks]
    expected = (
        0.6
        * torch.stack(
            [
                (compute_reference_covariance(image).abs() * mask).sum() / mask.sum()
                for batch, mask in zip(features, isw.masks)
                for image in batch
            ]
        ).mean()
    )
    loss = isw(features)["loss_isw"]
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(v, features) for v in (loss, expected)))


def test_compute_covariance_uses_fp32_under_autocast():
    x = torch.randn(2, 4, 6, 6).bfloat16()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        torch.testing.assert_close(compute_covariance(x), compute_covariance(x.float()))


@pytest.mark.parametrize("seed", range(4))
def test_select_sensitive_entries_excludes_the_lowest_optimal_cluster(seed):
    variance = torch.rand(6, 6, generator=torch.Generator().manual_seed(seed)) ** 3
    values = np.sort(variance.triu(1).numpy().ravel())

    def compute_cost(boundaries):
        return sum(cluster.var() * len(cluster) for cluster in np.split(values, boundaries))

    first_boundary, _ = min(itertools.combinations(range(1, 36), 2), key=compute_cost)
    assert torch.equal(
        select_sensitive_entries(variance, 3), variance.triu(1) >= values[first_boundary]
    )


def test_isw_masks_intersect_the_rounds_and_may_be_empty():
    isw = build_tiny_segmentor(**WITH_ISW).regularizers[0]
    rounds = [[torch.zeros(mask.shape) for mask in isw.masks] for _ in range(2)]
    rounds[0][0][0, 1:3] = rounds[1][0][0, 2:4] = 1.0
    isw.fit_masks(rounds)
    assert [mask.nonzero().tolist() for mask in isw.masks] == [[[0, 2]], [], []]
    isw.masks[0].fill_(False)
    assert isw([torch.randn(2, len(mask), 4, 4) for mask in isw.masks])["loss_isw"] == 0


def test_isw_reads_norms_before_relu_and_restores_masks():
    model = build_tiny_segmentor(**WITH_ISW).train()
    with pytest.raises(InputError, match=r"ISW needs updates.*MethodScheduleHook"):
        model.loss(make_images(2), make_data_samples(make_labels(2)))
    isw = model.regularizers[0]
    with isw.recorder as features:
        model.backbone(make_images(2))
    assert [f.shape[1] for f in features] == [16, 8, 16]
    assert all(f.mean((2, 3)).abs().max() < 1e-5 for f in features)

    isw.fit_masks([[torch.rand(mask.shape) for mask in isw.masks]])
    restored_model = build_tiny_segmentor(**WITH_ISW).train()
    restored_model.load_state_dict(model.state_dict())
    losses = [
        m.loss(make_images(2), make_data_samples(make_labels(2)))["loss_isw"]
        for m in (model, restored_model)
    ]
    assert losses[0] == losses[1] > 0


def test_isw_measures_pair_variances_after_the_warmup(config):
    hook = dict(type="ISWHook", warmup_epochs=1, rounds=1, image_count=3)  # 7 // 2 = 3 iterations
    options = {**WITH_ISW, "default_hooks.isw": hook, "train_cfg.max_iters": 5}
    runner = train(config, work_dir="run", validate=False, options=options)
    history, _ = runner.message_hub.get_scalar("train/loss_isw").data
    assert (history > 0).tolist() == [False, False, False, True, True]

    model, expected = runner.model.eval(), 0
    for index in range(3):
        seeded_index = SeededIndex(index, derive_seed(runner.seed, STATISTICS_STREAM, index))
        pair = _PhotometricPairs(runner.train_dataloader.dataset)[seeded_index]
        assert pair[0].shape == (3, 40, 64) and not torch.equal(*pair)
        x = model.data_preprocessor({"inputs": pair})["inputs"]
        stem = model.backbone.bn1(model.backbone.conv1(x))
        expected += torch.stack([compute_reference_covariance(image) for image in stem]).var(0) / 3
    variances = model.regularizers[0].measure_variances(build_schedule_context(runner), 0)
    torch.testing.assert_close(variances[0], expected)
