import pytest
import torch

from mmseg_advstyle import apis
from mmseg_advstyle.segmentation.adaptation.alignment import (
    Alignment,
    compute_uncertainty,
    select_alignment,
)
from mmseg_advstyle.segmentation.adaptation.batch_norm import list_batch_norms
from mmseg_advstyle.segmentation.adaptation.pixel_styles import read_packed_frame

STYLE = torch.tensor([120.0, 50.0]).view(2, 1, 1, 1)


@pytest.fixture
def segmenter(config, run):
    return apis.Segmenter(apis.load_model(config, run / "iter_8.pth"))


@pytest.fixture
def paths(config):
    return sorted(config.parent.glob("night/images/*"))


def get_running_means(segmenter):
    return [layer.running_mean.clone() for layer in list_batch_norms(segmenter.model)]


def test_uncertainty_is_that_of_the_aligned_model_and_leaves_it_unchanged(segmenter, paths):
    alignment, means = Alignment(STYLE, 0.5), get_running_means(segmenter)
    uncertainty = compute_uncertainty(segmenter, paths, alignment)
    assert all(map(torch.equal, means, get_running_means(segmenter)))
    assert uncertainty != pytest.approx(compute_uncertainty(segmenter, paths, Alignment(STYLE)))
    alignment.update_model(segmenter, paths)
    frames = [read_packed_frame(segmenter, path, STYLE) for path in paths]
    logits = torch.stack(apis.Segmenter(segmenter.model).predict_logits(frames))
    assert uncertainty == pytest.approx(1 - logits.softmax(1).amax(1).mean().item(), abs=1e-5)


def test_layer_count_limits_the_changed_batch_norms(segmenter, paths):
    means = get_running_means(segmenter)
    Alignment(None, 1.0, layer_count=1).update_model(segmenter, paths)
    is_unchanged = list(map(torch.equal, means, get_running_means(segmenter)))
    assert is_unchanged == [False] + [True] * (len(means) - 1)


@pytest.mark.parametrize(
    ("uncertainties", "expected"),
    [
        ((0.10, 0.095, 0.2, 0.2), (True, 0.5, None)),
        ((0.06, 0.010, 0.011, 0.06), (False, 0.0, None)),
        ((0.15, 0.1, 0.09, 0.1), (True, 0.0, None)),
        ((0.16, 0.19, 0.19, 0.08), (True, 1.0, 1)),
    ],
)
def test_select_alignment_leaves_the_default_only_for_a_clearly_lower_uncertainty(
    monkeypatch, paths, uncertainties, expected
):
    keys = (True, 0.5, None), (False, 0.0, None), (True, 0.0, None), (True, 1.0, 1)
    monkeypatch.setattr(
        "mmseg_advstyle.segmentation.adaptation.alignment.compute_uncertainty",
        lambda _, __, item: uncertainties[keys.index((item.style is not None, *item[1:]))],
    )
    style, *settings = select_alignment(None, paths, Alignment(STYLE, 0.5))
    assert (style is not None, *settings) == expected
