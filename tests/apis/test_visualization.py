from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import ISW, build_tiny_segmentor

from advstyle_cli import main
from mmseg_advstyle import apis


def test_train_logs_styles_to_the_local_and_tensorboard_backends(config):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    backends = [dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend")]
    options = {
        "visualizer.vis_backends": backends,
        "visualizer.name": "both",
        "default_hooks.styles.interval": 4,
    }
    runner = apis.train(config, work_dir="w", validate=False, options=options)
    runner.visualizer.close()
    directory = Path(runner.log_dir, "vis_data")
    assert sorted(path.name for path in directory.rglob("*.png")) == [
        f"styles_{i}.png" for i in (1, 4, 8)
    ]
    assert [event.step for event in EventAccumulator(str(directory)).Reload().Images("styles")] == [
        1,
        4,
        8,
    ]


def test_preview_command_draws_the_clean_crop_and_one_column_per_gamma(config, run, monkeypatch):
    grids, make_image_grid = [], apis.visualization.make_image_grid
    monkeypatch.setattr(
        apis.visualization,
        "make_image_grid",
        lambda rows: grids.append(rows) or make_image_grid(rows),
    )
    flags = ["--images", "2", "--gammas", "0,40"]
    assert main(["preview", str(config), str(run / "iter_8.pth"), *flags]) == 0
    (rows,) = grids
    assert len(rows) == 2 and Image.open("work_dirs/preview.png").size == make_image_grid(rows).size
    for row in rows:
        captions, (clean, unchanged, augmented) = zip(*row)
        assert [text.partition(",")[0] for text in captions] == ["clean", "gamma 0", "gamma 40"]
        np.testing.assert_allclose(unchanged, clean, atol=1)
        assert np.abs(augmented.astype(int) - clean).mean() > 5


def test_plot_styles_returns_the_statistics_of_each_group(config, run):
    model = apis.load_model(config, run / "iter_8.pth")
    groups = apis.plot_styles(model, "styles.png", targets=["fog"])
    assert list(groups) == ["source crops", "adversarial, gamma 3", "fog"]
    rgb = np.asarray(Image.open(config.parent / "fog/images/00001.png"))
    expected = (rgb.mean((0, 1)) - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    np.testing.assert_allclose(groups["fog"][0, :3], expected, atol=1e-4)
    assert not np.allclose(groups["source crops"], groups["adversarial, gamma 3"], atol=1e-3)


def test_styles_command_plots_the_selected_targets(config, run, monkeypatch):
    figures = []
    monkeypatch.setattr(apis.visualization, "save_figure", lambda figure, _: figures.append(figure))
    flags = ["--images", "2", "--targets", "night"]
    assert main(["styles", str(config), str(run / "iter_8.pth"), *flags]) == 0
    point_counts = {
        collection.get_label().strip(): len(collection.get_offsets())
        for collection in figures[0].axes[0].collections
    }
    assert point_counts == {"source crops": 2, "adversarial, gamma 3": 2, "night": 2}


def test_covariances_command_rejects_a_model_without_isw(config, run, capsys):
    assert main(["covariances", str(config), str(run / "iter_8.pth")]) == 1
    assert "has no ISW" in capsys.readouterr().err


def test_plot_covariances_draws_a_correlation_matrix_and_a_mask_per_layer(config, monkeypatch):
    figures = []
    monkeypatch.setattr(apis.visualization, "save_figure", lambda figure, _: figures.append(figure))
    torch.save(build_tiny_segmentor(**ISW).state_dict(), "isw.pth")
    model = apis.load_model(config, "isw.pth", options=ISW)
    apis.plot_covariances(model, "covariances.png", image_count=2)
    arrays = [image.get_array() for axes in figures[0].axes for image in axes.images]
    masks = list(model.regularizers[0].masks)
    assert [array.shape for array in arrays] == [mask.shape for mask in masks] * 2
    for matrix in arrays[: len(masks)]:  # instance normalization gives unit variances
        assert np.median(matrix.data.diagonal()) == pytest.approx(1, abs=0.2)
