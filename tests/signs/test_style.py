import numpy as np
import pytest
import torch
from mmengine.dataset import Compose
from support import make_random_image, save_image

from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs import stylizers as style
from mmseg_advstyle.signs.datasets.images import to_array
from mmseg_advstyle.signs.stylizers.perceptual import PerceptualLoss
from mmseg_advstyle.signs.stylizers.surface import (
    RandomSource,
    compute_masked_mean,
    erode_mask,
    normalize_exposure,
)
from mmseg_advstyle.signs.stylizers.texture import fit_color_maps

DEGRADATIONS = [style.SignRust, style.SignFading, style.SignGraffiti, style.SignDamage]


@pytest.fixture
def clean_batch(splits, prototypes):
    return splits.validation.images, splits.validation.compute_masks(prototypes)


def compute_absolute_difference(images, result):
    return (result.float() - images).abs()


@pytest.mark.parametrize("degradation_type", DEGRADATIONS)
def test_degradation_is_seeded_masked_and_graded(degradation_type, clean_batch):
    images, masks = clean_batch
    unchanged, mild, severe = (
        degradation_type(severity).apply(images, masks, 1) for severity in (0, 0.3, 0.9)
    )
    assert torch.equal(unchanged, images) and torch.equal(
        severe, degradation_type(0.9).apply(images, masks, 1)
    )
    assert not torch.equal(severe, degradation_type(0.9).apply(images, masks, 2))
    assert (
        0
        < compute_absolute_difference(images, mild).mean()
        < compute_absolute_difference(images, severe).mean()
    )
    assert (compute_absolute_difference(images, severe) * (masks == 0)).sum() == 0


def test_degradation_limits_symbol_occlusion(clean_batch):
    masks = clean_batch[1]
    occlusion = style.SignRust(symbol_cover=0.2).blend_occlusion(
        0 * masks, 0 * masks + 1, 0 * masks + 1, masks
    )
    assert compute_masked_mean(occlusion, erode_mask(masks)).max() == pytest.approx(0.2)


def test_fit_color_maps_recovers_an_affine_map():
    sources, matrix = (
        torch.rand(6, 3, 4, 4).repeat_interleave(4, 2).repeat_interleave(4, 3),
        torch.rand(4, 3),
    )
    targets = torch.einsum("nchw,cd->ndhw", sources, matrix[:3]) + matrix[3].view(3, 1, 1)
    color_maps = fit_color_maps(sources, targets, torch.ones(6, 1, 16, 16))
    torch.testing.assert_close(color_maps, matrix.expand(6, 4, 3), atol=0.02, rtol=0)


def test_texture_stylizer_segments_and_transfers_defects(splits, prototypes, clean_batch):
    styles = splits.stream.images.clone()
    styles[:, :, 8:14, 6:12] = torch.tensor([20, 200, 20]).view(3, 1, 1)
    stylizer = style.TextureStylizer(mask_train_iters=300)
    stylizer.fit(styles, splits.train.images, splits.train.compute_masks(prototypes), 0)
    assert (
        stylizer.defect_masks[..., 9:13, 7:11].mean()
        > 0.8
        > 0.2
        > stylizer.defect_masks[..., 15:].mean()
    )
    images, masks = clean_batch
    result = stylizer(images, masks, 3).images

    def has_green(x):
        return ((x[:, 1].float() > 2 * x[:, ::2].amax(1).float()) * masks[:, 0]).sum((1, 2)) > 3

    assert has_green(result).float().mean() > 0.7 > 0.05 > has_green(images).float().mean()
    assert (compute_absolute_difference(images, result) * (masks == 0)).sum() == 0
    assert torch.equal(result, stylizer(images, masks, 3).images)
    assert not torch.equal(result, stylizer(images, masks, 4).images)


@pytest.mark.parametrize(
    ("transform", "factor"),
    [
        (lambda x: 0.7 * x, 0.7),
        (lambda x: 0 * x, 0.5),  # the symbol is erased, but legible at half strength
        (lambda x: 1 - x, None),
        (lambda x: x, None),
    ],
)
def test_stylizer_rejects_illegible_and_unchanged_images(clean_batch, transform, factor):
    class FixedTransformStylizer(style.Stylizer):
        def apply_style(self, normalized_images, *args):
            return transform(normalized_images)

    images, stylizer = clean_batch[0], FixedTransformStylizer()
    masks = torch.ones_like(clean_batch[1])
    stylizer.fit(images, images, masks, 0)
    result = stylizer(images, masks, 0)
    assert result.kept.tolist() == [factor is not None] * len(images)
    assert compute_absolute_difference(images * (factor or 1.0), result.images).max() <= 0.51


def test_perceptual_loss_averages_grams_over_the_mask():
    loss, images = PerceptualLoss(None, "fp32"), torch.rand(2, 3, 8, 8)
    masks, outputs = torch.zeros(2, 1, 8, 8), []
    masks[..., :4] = 1
    loss.features[1].register_forward_hook(lambda *call: outputs.append(call[2]))
    gram = loss.extract_features(images, masks).grams[0]
    rows = outputs[0][..., :4].flatten(2)
    torch.testing.assert_close(gram, rows @ rows.transpose(1, 2) / 32, atol=1e-4, rtol=1e-4)


def test_perceptual_loss_loads_torchvision_weights(tmp_path):
    from torchvision.models.vgg import make_layers

    features = make_layers([64, 64, "M", 128, 128, "M", 256, 256])
    torch.save(features.state_dict(prefix="features."), tmp_path / "vgg.pth")
    loaded = PerceptualLoss(str(tmp_path / "vgg.pth"))
    assert torch.equal(loaded.features[10].weight, features[10].weight)
    torch.save(features.state_dict(), tmp_path / "other.pth")
    with pytest.raises(InputError, match="is not VGG-16"):
        PerceptualLoss(str(tmp_path / "other.pth"))


def test_failed_download_raises_and_names_a_working_remedy():
    config = dict(type="NeuralStylizer", weights="hf://", steps=5, defect_layer_count=2)
    with pytest.raises(InputError, match=r"stylizer\.type=TextureStylizer"):
        style.build_stylizer(config)
    stylizer = style.build_stylizer(dict(config, type="TextureStylizer"))
    assert type(stylizer) is style.TextureStylizer and stylizer.defect_layer_count == 2
    with pytest.raises(InputError, match="no checkpoint at absent"):
        style.build_stylizer(dict(type="NeuralStylizer", weights="absent.pth"))


def test_neural_stylizer_lowers_the_style_loss(splits, prototypes, rusty_samples, clean_batch):
    stylizer = style.NeuralStylizer(
        None, steps=60, batch_size=4, content_weight=0.1, mask_train_iters=5
    )
    stylizer.fit(
        rusty_samples.images[:8], splits.train.images, splits.train.compute_masks(prototypes), 0
    )
    masks, style_indices = clean_batch[1][::4], torch.arange(15) % 8
    normalized_images = normalize_exposure(clean_batch[0][::4], masks)[0]
    targets = stylizer.compute_targets(normalized_images, masks, style_indices)
    texture_losses, neural_losses = (
        stylizer.loss(
            normalized_images.lerp(
                method(stylizer, normalized_images, masks, style_indices, RandomSource(0, "cpu")),
                masks,
            ),
            masks,
            targets,
        )[0]
        for method in (style.TextureStylizer.apply_style, style.NeuralStylizer.apply_style)
    )
    assert neural_losses.mean() < 0.9 * texture_losses.mean()


def test_sign_transforms_run_in_a_pipeline(tmp_path, splits, rusty_samples):
    for name, signs in dict(styles=rusty_samples, clean=splits.stream).items():
        for index, image in enumerate(signs.images[:6]):
            save_image(tmp_path / name / f"{index}.png", to_array(image))
    stylizer = dict(type="NeuralStylizer", weights=None, steps=1, mask_train_iters=2)
    transfer = dict(type="SignStyleTransfer", styles="styles", clean="clean", stylizer=stylizer)
    pipeline, image = Compose([dict(transfer, size=16, prob=1)]), make_random_image(31, 45)
    results = []
    for seed in (0, 0, 1):
        np.random.seed(seed)
        results.append(pipeline(dict(img=image.copy()))["img"])
    assert (results[0] == results[1]).all() and (results[0] != results[2]).any()
    assert results[0].shape == image.shape and (results[0][0, 0] == image[0, 0]).all()
    gray_sample = dict(img=np.full((20, 20, 3), 200, np.uint8), sign_mask=np.ones((20, 20)))
    blue, _, red = Compose([dict(type="SignRust", severity=1)])(gray_sample)["img"][0, 0]
    assert blue < red
