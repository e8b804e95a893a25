from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from mmseg_advstyle import apis
from mmseg_advstyle.adaptation.frame_selection import select_frames
from mmseg_advstyle.segmentation.adaptation.frame_dataset import (
    FrameDataset,
    read_stored_map,
    sample_rare_class_pixel,
)
from mmseg_advstyle.segmentation.adaptation.pixel_styles import (
    apply_style,
    compute_mean_style,
    read_packed_frame,
)
from mmseg_advstyle.segmentation.adaptation.pseudo_labels import (
    compute_confidence_thresholds,
    predict_pseudo_label,
    store_pseudo_labels,
)
from mmseg_advstyle.segmentation.adaptation.settings import LabelSettings


@pytest.fixture(scope="module")
def teacher(config, run):
    return apis.Segmenter(apis.load_model(config, run / "iter_8.pth"))


@pytest.fixture
def manifest(config, teacher):
    return select_frames(
        [config.parent / "fog/images", config.parent / "night/images"],
        Path(),
        teacher.pipeline.image_reader,
        9,
    )


def test_pseudo_labels_equal_the_teachers_predictions_and_are_computed_once(
    teacher, manifest, monkeypatch
):
    name = store_pseudo_labels(teacher, manifest, Path(), LabelSettings())
    dataset = FrameDataset(".", manifest.filename, name)
    assert len(dataset) == 4
    for index in range(4):
        image, label = dataset.read_pair(dataset.get_data_info(index))
        assert np.array_equal(label, teacher(image))
    monkeypatch.setattr(teacher, "predict_logits", None)
    assert store_pseudo_labels(teacher, manifest, Path(), LabelSettings()) == name


def test_pseudo_label_averages_the_probabilities_of_mirrored_views(teacher, manifest):
    image = teacher.pipeline.image_reader.read_image(manifest.frames[0].path)
    plain, mirrored = (
        teacher.predict_logits([teacher.pipeline(x)])[0] for x in (image, image[:, ::-1])
    )
    mean = (plain.softmax(0) + mirrored.softmax(0).flip(2))[None] / 2
    label, confidence = predict_pseudo_label(
        teacher, teacher.pipeline(image), LabelSettings(flip=True, keep_ratio=0.5)
    ).values()
    scores, maximum = (
        F.interpolate(x, (40, 64), None, "bilinear", True)[0]
        for x in (mean.log(), mean.amax(1, True))
    )
    assert np.mean(label == scores.argmax(0).numpy()) > 0.999
    torch.testing.assert_close(
        torch.tensor(confidence).float(), 255 * maximum[0], atol=0.51, rtol=0
    )


def test_confidence_thresholds_keep_a_ratio_of_each_class_and_all_above_nine_tenths():
    histograms = np.zeros((2, 256))
    histograms[0, [50, 100, 150, 200]] = histograms[1, [240, 245, 250, 255]] = 10
    assert compute_confidence_thresholds(histograms, 0.5).tolist() == [150, 230]


def test_keep_ratio_ignores_the_least_confident_pixels_of_each_class(teacher, manifest):
    names = [
        store_pseudo_labels(teacher, manifest, Path(), LabelSettings(keep_ratio=r))
        for r in (1, 0.5)
    ]
    labels, confidence, kept = (
        np.stack([read_stored_map(Path(name, frame.digest + suffix)) for frame in manifest.frames])
        for name, suffix in ((names[0], ".png"), (names[0], ".confidence.png"), (names[1], ".png"))
    )
    assert (kept == 255).any()
    for index in np.unique(labels):
        dropped = (labels == index) & (kept == 255)
        assert (kept == index).sum() >= dropped.sum()
        assert confidence[kept == index].min() > confidence[dropped].max(initial=0)


def test_rare_class_pixel_favors_small_classes_and_skips_specks():
    label = np.zeros((50, 68), np.uint8)
    label[:10, :20], label[-1, -2:] = 3, 4
    np.random.seed(0)
    counts = Counter(label[sample_rare_class_pixel(label)[::-1]] for _ in range(500))
    assert counts.keys() == {0, 3} and counts[3] / 500 == pytest.approx(0.8, abs=0.05)
    assert sample_rare_class_pixel(np.full((9, 9), 255, np.uint8)) is None


def test_source_style_gives_a_darkened_frame_the_labels_of_the_original(teacher, manifest):
    path = Path(manifest.frames[0].path)
    item = read_packed_frame(teacher, path)
    dark = dict(item, inputs=item["inputs"] * 0.3 + 5)
    restored = apply_style(dark, compute_mean_style([item]))
    torch.testing.assert_close(restored["inputs"], item["inputs"].float(), atol=0.01, rtol=0)
    name = store_pseudo_labels(
        teacher, manifest, Path(), LabelSettings(), compute_mean_style([dark])
    )
    label = read_stored_map(Path(name, f"{manifest.frames[0].digest}.png"))
    assert np.mean(label == teacher.predict_mask(dark)) > 0.999
    assert not np.array_equal(label, teacher.predict_mask(item))
