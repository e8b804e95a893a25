"""Each frame method against its formula."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from support import (
    SHALLOW_RESNET,
    build_tiny_segmentor,
    make_data_samples,
    make_images,
    make_labels,
)
from torch import nn

from mmseg_advstyle.core.structures import FrameBatch, TrainingBatch
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.ops.mixing import (
    sample_block_mask,
    sample_class_mask,
    subsample_frequent_classes,
)
from mmseg_advstyle.segmentation.adaptation.batch_norm import adapt_batch_norm

SIZE = 32, 40


def build_model(*methods, **options):
    options = {"model.augmenter": None, "model.regularizers": list(methods), **options}
    return build_tiny_segmentor(**SHALLOW_RESNET, **options).eval()


def make_batch(count=4, weight=1.0):
    images, labels = make_images(2 * count), make_labels(2 * count)
    frames = FrameBatch(images[count:] * 0.5 - 0.4, labels[count:], torch.tensor(weight))
    return TrainingBatch(images[:count], labels[:count], frames=frames)


def compute_pixel_losses(model, images, labels):
    logits = F.interpolate(model(images), SIZE, None, "bilinear", model.align_corners)
    return F.cross_entropy(logits, labels, ignore_index=255, reduction="none")


def test_class_mask_covers_half_of_each_images_classes_and_no_ignored_pixel():
    labels = torch.tensor([[0, 0, 3, 7, 255], [2, 2, 2, 2, 255], [255] * 5])[:, None]
    masks = torch.stack([sample_class_mask(labels)[:, 0] for _ in range(60)])
    assert {tuple(labels[0, 0, mask].unique().tolist()) for mask in masks[:, 0]} == {
        (0, 3),
        (0, 7),
        (3, 7),
    }
    assert (masks[:, 0, 0] == masks[:, 0, 1]).all()
    assert (masks[:, 1] == (labels[1] == 2)).all() and not masks[:, 2].any()


def test_subsampling_keeps_rare_classes_and_thins_out_frequent_ones():
    labels = torch.repeat_interleave(torch.arange(3), torch.tensor([36_000, 3_600, 400]))
    result = subsample_frequent_classes(labels.view(2, 100, 200), 0.5).flatten()
    assert ((result == labels) | (result == 255)).all()
    kept = [(result[labels == index] == index).float().mean().item() for index in range(3)]
    assert kept == pytest.approx([(0.01 / 0.9) ** 0.5, 1 / 3, 1], rel=0.06)


def test_block_mask_hides_whole_blocks_at_the_ratio():
    mask = sample_block_mask(torch.zeros(50, 3, 32, 42), 4, 0.7)
    blocks = mask[..., :40].unflatten(2, (8, 4)).unflatten(4, (10, 4)).float().mean((3, 5))
    assert mask.shape == (50, 1, 32, 42) and set(blocks.unique().tolist()) == {0, 1}
    assert blocks.mean().item() == pytest.approx(0.3, abs=0.02)


def test_distillation_replaces_images_and_labels_together():
    model = build_model(dict(type="Distillation", frame_prob=0.7, jitter=0, class_balance=0))
    batch, replaced = make_batch(), []
    for _ in range(60):
        result = model.regularizers[0].transform_batch(batch, model)
        is_frame = (result.images == batch.frames.images).flatten(1).all(1)
        assert torch.equal(result.targets[is_frame], batch.frames.labels[is_frame])
        assert torch.equal(result.images[~is_frame], batch.images[~is_frame])
        assert torch.equal(result.targets[~is_frame], batch.targets[~is_frame])
        replaced += is_frame.tolist()
    assert np.mean(replaced) == pytest.approx(0.7, abs=0.08)


def test_distillation_pastes_half_of_the_source_classes():
    model = build_model(
        dict(type="Distillation", frame_prob=1, mix_prob=1, jitter=0, class_balance=0)
    )
    batch = make_batch()
    result = model.regularizers[0].transform_batch(batch, model)
    is_source = (result.images == batch.images).all(1)
    assert [len(batch.targets[i][is_source[i]].unique()) for i in range(4)] == [3] * 4
    assert torch.equal(result.targets, torch.where(is_source, batch.targets, batch.frames.labels))


@pytest.mark.parametrize(("alpha", "decays"), [(0.6, [0, 0.5, 0.6, 0.6]), (None, [0, 0.5, 0.5])])
def test_ema_teacher_follows_the_decay_schedule(alpha, decays):
    model = build_model(dict(type="EMATeacher", alpha=alpha))
    method, expected = model.regularizers[0], 0
    for iteration, decay in enumerate(decays):
        model.backbone.conv1.weight.data.normal_()
        expected = decay * expected + (1 - decay) * model.backbone.conv1.weight.data
        method.update_state(SimpleNamespace(model=model, iteration=iteration, max_iters=80))
        torch.testing.assert_close(method.teacher.network.backbone.conv1.weight, expected)


def test_ema_teacher_labels_frames_and_weights_them_by_the_confident_fraction():
    model, batch = build_model(dict(type="EMATeacher")), make_batch()
    method, is_valid = model.regularizers[0], batch.frames.labels != 255
    logits = model(batch.frames.images).detach()
    model.decode_head.conv_seg.weight.data.neg_()  # the student must not be used
    confidence = F.interpolate(logits.softmax(1).amax(1, True), SIZE, None, "bilinear", True)[:, 0]
    method.is_scheduled, method.threshold = True, confidence[is_valid].quantile(0.75).item()
    frames = method.transform_batch(batch, model).frames
    expected = F.interpolate(logits, SIZE, None, "bilinear", True).argmax(1)
    assert (frames.labels == expected.masked_fill(~is_valid, 255)).float().mean() > 0.999
    assert frames.weight.item() == pytest.approx(0.25, abs=0.01)


def test_class_mix_weights_only_the_frames_pixels():
    model, batch = build_model(dict(type="ClassMix", jitter=0, loss_weight=2)), make_batch(4, 0.3)
    torch.manual_seed(1)
    actual = model.regularizers[0].compute_frame_losses(batch, model)["loss_mix"]
    torch.manual_seed(1)
    mask = sample_class_mask(batch.targets).long()
    images = mask[:, None] * batch.images + (1 - mask[:, None]) * batch.frames.images
    labels = mask * batch.targets + (1 - mask) * batch.frames.labels
    losses = (mask + (1 - mask) * 0.3) * compute_pixel_losses(model, images, labels)
    expected = 2 * losses[labels != 255].mean()
    torch.testing.assert_close(actual, expected)
    weight = model.decode_head.conv_seg.weight
    torch.testing.assert_close(*(torch.autograd.grad(x, weight) for x in (actual, expected)))


def test_masked_consistency_scores_hidden_pixels_and_keeps_the_running_statistics():
    model = build_model(dict(type="MaskedConsistency", jitter=0, block_count=4))
    batch, norm = make_batch(4, 0.3), model.backbone.bn1.train()
    mean = norm.running_mean.clone()
    torch.manual_seed(1)
    actual = model.regularizers[0].compute_frame_losses(batch, model)["loss_masked"]
    assert torch.equal(norm.running_mean, mean) and norm.momentum == 0.1
    torch.manual_seed(1)
    images, labels = batch.frames.images, batch.frames.labels
    losses = compute_pixel_losses(model, images * sample_block_mask(images, 8, 0.7), labels)
    torch.testing.assert_close(actual, 0.3 * losses[labels != 255].mean())


def test_frame_style_transfers_the_statistics_of_unpadded_pixels():
    model, batch = build_model(dict(type="FrameStyle", prob=1)), make_batch()
    result = model.regularizers[0].transform_batch(batch, model)
    for index in range(4):
        actual = result.images[index][:, batch.targets[index] != 255]
        expected = batch.frames.images[index][:, batch.frames.labels[index] != 255]
        torch.testing.assert_close(
            *(torch.std_mean(x, 1) for x in (actual, expected)), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize(("beta", "radius"), [(0.0, 0), (0.1, 3)])
def test_fda_swaps_the_amplitudes_in_a_centered_window(beta, radius):
    model, batch = build_model(dict(type="FDA", beta=beta)), make_batch()
    batch.frames.labels.zero_()
    pixels = [
        model.normalization.denormalize(x).numpy() for x in (batch.images, batch.frames.images)
    ]
    spectrum, reference = (np.fft.fftshift(np.fft.fft2(x), (2, 3)) for x in pixels)
    window = np.s_[..., 16 - radius : 17 + radius, 20 - radius : 21 + radius]
    spectrum[window] *= np.abs(reference[window]) / np.abs(spectrum[window])
    expected = np.fft.ifft2(np.fft.ifftshift(spectrum, (2, 3))).real.clip(0, 255)
    actual = model.regularizers[0].transform_batch(batch, model).images
    np.testing.assert_allclose(model.normalization.denormalize(actual), expected, atol=0.01)


@pytest.mark.parametrize("weight", [1.0, 0.25])
def test_adapt_batch_norm_mixes_in_the_statistics_of_all_frames(weight):
    model = build_model()
    images = make_images(3) + torch.arange(3).view(3, 1, 1, 1)  # the frames differ in their means
    variance, mean = torch.var_mean(model.backbone.conv1(images), (0, 2, 3), correction=0)
    adapt_batch_norm(model, images.split(1), weight)
    torch.testing.assert_close(model.backbone.bn1.running_mean, weight * mean)
    torch.testing.assert_close(model.backbone.bn1.running_var, 1 - weight + weight * variance)
    assert not model.backbone.bn1._forward_pre_hooks


def test_adapt_batch_norm_rejects_a_model_without_batch_norm():
    with pytest.raises(InputError, match="no batch norm"):
        adapt_batch_norm(nn.Conv2d(3, 3, 1), [], 1.0)


def make_samples_with_frames(frame_size=SIZE):
    samples = make_data_samples(make_labels(2))
    for sample in samples:
        pixels = torch.randint(256, (3, *frame_size), dtype=torch.uint8)
        sample.frame = PixelData(pixels=pixels, labels=torch.ones(1, *frame_size).byte())
    return samples


def test_frame_batch_is_normalized_like_the_source_and_padded_with_ignored_pixels():
    model, samples = build_model(), make_samples_with_frames((30, 36))
    frames = FrameBatch.from_samples(samples, SIZE, model.normalization)
    expected = model.data_preprocessor(dict(inputs=[s.frame.pixels for s in samples]))["inputs"]
    torch.testing.assert_close(frames.images, F.pad(expected, (0, 4, 0, 2)))
    assert torch.equal(frames.labels, F.pad(torch.ones(2, 30, 36).byte(), (0, 4, 0, 2), value=255))


def test_stock_head_trains_on_the_frames_labels():
    options = {"model.decode_head.loss_decode": dict(type="CrossEntropyLoss")}
    model = build_model(
        dict(type="Distillation", frame_prob=1, jitter=0, class_balance=0), **options
    )
    samples = make_samples_with_frames()
    frames = FrameBatch.from_samples(samples, SIZE, model.normalization)
    expected = compute_pixel_losses(model, frames.images, frames.labels.long()).mean()
    torch.testing.assert_close(model.loss(make_images(2), samples)["decode.loss_ce"], expected)


def test_advstyle_starts_from_the_frames_style():
    model = build_model(
        dict(type="FrameStyle", prob=1), **{"model.augmenter": dict(type="AdvStyle")}
    )
    samples, inputs = make_samples_with_frames(), []
    for sample in samples:
        sample.frame.pixels //= 8
    model.augmenter.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    model.train().loss(make_images(2), samples)
    assert model.normalization.denormalize(inputs[0]).mean().item() == pytest.approx(15.5, abs=1)


def test_frame_losses_compile_as_one_graph():
    model = build_model(dict(type="ClassMix"), dict(type="MaskedConsistency")).train()
    model.compile_passes(dict(backend="eager", fullgraph=True))
    losses = model.loss(make_images(2), make_samples_with_frames())
    assert losses["loss_mix"] > 0 and losses["loss_masked"] > 0


def test_frame_method_without_frames_names_the_command():
    with pytest.raises(InputError, match="advstyle adapt"):
        build_model(dict(type="FDA")).loss(make_images(2), make_data_samples(make_labels(2)))
