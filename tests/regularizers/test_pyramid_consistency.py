import pytest
import torch
import torch.nn.functional as F
from support import build_tiny_segmentor, make_data_samples, make_images, make_labels

from mmseg_advstyle.core.structures import TrainingBatch, get_label_maps
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.regularizers import PyramidConsistency


def pool_adaptively(features):
    return torch.cat([F.adaptive_avg_pool2d(features, n).flatten(2) for n in (1, 2, 4, 8)], 2)


def test_pyramid_consistency_matches_the_formula():
    features = [torch.randn(8, 3, 32, 64), torch.randn(8, 5, 16, 16)]
    boxes = torch.tensor([0.25, 0.5, 0.5, 0.5]).repeat(8, 1)
    batch = TrainingBatch(features[0], torch.zeros(8), 4, auxiliary_targets={"crop_box": boxes})
    expected = dict(loss_across_domains=0, loss_within_image=0)
    for weight, feature in zip((1.5, 3), features):
        height, width = feature.shape[2:]
        images, crops = feature.split(2)[::2], feature.split(2)[1::2]
        mean = sum(map(pool_adaptively, images)) / 2
        for image, crop in zip(images, crops):
            window = image[..., height // 2 :, width // 4 : 3 * width // 4]
            expected["loss_across_domains"] += weight * F.l1_loss(pool_adaptively(image), mean)
            expected["loss_within_image"] += weight * F.l1_loss(
                pool_adaptively(window), pool_adaptively(crop)
            )
    torch.testing.assert_close(PyramidConsistency(3).compute_losses(features, batch), expected)


def test_pyramid_consistency_crops_images_labels_and_windows_alike():
    rows, columns = torch.meshgrid(torch.arange(48), torch.arange(64), indexing="ij")
    images = torch.stack([rows, columns]).float().repeat(3, 1, 1, 1)
    labels = (100 * rows + columns).repeat(3, 1, 1)
    method = PyramidConsistency()
    batch = TrainingBatch(images, labels, data_samples=make_data_samples(labels))
    batch = method.prepare_batch(batch)
    assert (batch.images[3:] - images).abs().mean() > 1
    assert torch.equal(
        batch.targets, (100 * batch.images[:, 0].round() + batch.images[:, 1].round()).long()
    )
    assert torch.equal(get_label_maps(batch.data_samples), batch.targets)
    batch = batch.append_augmented(batch.images + 1, 6)
    losses = method.compute_losses([batch.images], batch)
    assert losses == pytest.approx(dict(loss_across_domains=1, loss_within_image=0), abs=0.05)


def test_pyramid_consistency_needs_an_augmenter():
    options = {"model.augmenter": None, "model.regularizers": [dict(type="PyramidConsistency")]}
    with pytest.raises(InputError, match="Add an augmenter"):
        build_tiny_segmentor(**options).loss(make_images(2), make_labels(2))
