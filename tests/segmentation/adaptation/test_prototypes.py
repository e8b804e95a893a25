from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.structures import PixelData

from mmseg_advstyle import apis
from mmseg_advstyle.adaptation.frame_selection import select_frames
from mmseg_advstyle.segmentation.adaptation.frame_dataset import read_stored_map
from mmseg_advstyle.segmentation.adaptation.frame_labeler import select_label_settings
from mmseg_advstyle.segmentation.adaptation.pixel_styles import (
    build_network_input,
    read_packed_frame,
)
from mmseg_advstyle.segmentation.adaptation.prototypes import ClassPrototypes, extract_features
from mmseg_advstyle.segmentation.adaptation.pseudo_labels import (
    estimate_prototypes,
    store_pseudo_labels,
)
from mmseg_advstyle.segmentation.adaptation.settings import LabelSettings


@pytest.fixture
def teacher(config, run):
    return apis.Segmenter(apis.load_model(config, run / "iter_8.pth"))


def select_manifest(config, teacher, *domains):
    directories = [config.parent / domain / "images" for domain in domains]
    return select_frames(directories, Path(), teacher.pipeline.image_reader, 9)


def test_prototypes_are_centered_means_weighted_by_the_fourth_power_of_the_probability():
    torch.manual_seed(0)
    features, probabilities = torch.randn(2, 5, 3, 4) + 7, torch.randn(2, 3, 3, 4).softmax(1)
    prototypes = ClassPrototypes.estimate(zip(features, probabilities))
    pixels, weights = features.movedim(1, -1).reshape(-1, 5), probabilities**4
    for index in range(3):
        center = np.average(pixels, 0, weights[:, index].flatten()) - pixels.mean(0).numpy()
        expected = F.cosine_similarity(pixels[:12] - pixels.mean(0), torch.tensor(center)[None])
        actual = prototypes.compute_similarities(features[0])[index].flatten()
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_prototype_of_a_class_without_probability_is_finite():
    probabilities = torch.stack([torch.ones(3, 4), torch.zeros(3, 4)])
    prototypes = ClassPrototypes.estimate([(torch.rand(5, 3, 4), probabilities)])
    assert prototypes.compute_similarities(torch.rand(5, 3, 4)).isfinite().all()


def test_stored_labels_maximize_the_logits_plus_the_weighted_cosines(config, teacher):
    manifest = select_manifest(config, teacher, "fog", "night")
    name = store_pseudo_labels(teacher, manifest, Path(), LabelSettings(prototype_weight=6))
    frames = [read_packed_frame(teacher, Path(frame.path)) for frame in manifest.frames]
    logits = teacher.predict_logits(frames[:1])[0][None]
    features = teacher.model.backbone(build_network_input(teacher, frames[0]))[-2][0].detach()
    cosines = estimate_prototypes(teacher, frames).compute_similarities(features)
    scores = logits + 6 * F.interpolate(cosines[None], logits.shape[2:], mode="bilinear")
    expected = F.interpolate(scores, (40, 64), None, "bilinear", True)[0].argmax(0).numpy()
    assert (
        np.mean(read_stored_map(Path(name, f"{manifest.frames[0].digest}.png")) == expected) > 0.999
    )
    assert np.mean(teacher.predict_mask(frames[0]) == expected) < 0.99


def test_labels_with_prototypes_are_not_reused_for_other_frames(config, teacher):
    settings = LabelSettings(prototype_weight=6)
    first, second = (
        store_pseudo_labels(teacher, select_manifest(config, teacher, *domains), Path(), settings)
        for domains in (["fog"], ["fog", "night"])
    )
    assert first != second


def test_a_backbone_with_one_output_keeps_its_labels(config, teacher):
    manifest = select_manifest(config, teacher, "fog")
    frame = read_packed_frame(teacher, Path(manifest.frames[0].path))
    expected = teacher.predict_mask(frame)
    teacher.model.backbone.register_forward_hook(lambda module, inputs, outputs: outputs[-1:])
    assert extract_features(teacher, frame) is None
    name = store_pseudo_labels(teacher, manifest, Path(), LabelSettings(prototype_weight=6))
    assert np.array_equal(read_stored_map(Path(name, f"{manifest.frames[0].digest}.png")), expected)


@pytest.mark.parametrize(("size", "expected"), [((70, 9), (64, 32)), ((4096, 4096), (2048, 2048))])
def test_network_input_has_a_bounded_size_in_multiples_of_32(teacher, size, expected):
    item = dict(inputs=torch.zeros(3, *size, dtype=torch.uint8))
    assert build_network_input(teacher, item).shape == (1, 3, *expected)


@pytest.mark.parametrize(("weight", "expected"), [(1e-6, 1e-6), (100, 0)])
def test_prototypes_are_dropped_if_they_damage_the_source_labels(config, teacher, weight, expected):
    source = [read_packed_frame(teacher, path) for path in config.parent.glob("fog/images/*")]
    for item in source:  # the teacher is exact on these labels
        label = torch.from_numpy(teacher.predict_mask(item))[None]
        item["data_samples"].gt_sem_seg = PixelData(data=label)
    settings = select_label_settings(teacher, source, LabelSettings(prototype_weight=weight))
    assert settings.prototype_weight == expected
