import pytest
import torch

from mmseg_advstyle.benchmark import signs as sign_benchmark
from mmseg_advstyle.benchmark.sign_inference import benchmark_loop, optimize_style_loss
from mmseg_advstyle.signs.config import load_sign_config
from mmseg_advstyle.signs.stylizers import NeuralStylizer
from mmseg_advstyle.signs.stylizers.surface import normalize_exposure


def test_benchmark_loop_does_not_modify_the_loop(loop_directory):
    state_file = loop_directory / "state.json"
    stylizer_json = '"NeuralStylizer", "weights": null, "steps": 2'
    state_file.write_text(
        state_json := state_file.read_text().replace('"TextureStylizer"', stylizer_json)
    )
    tables = benchmark_loop(loop_directory, monitor_image_count=8, transfer_image_count=2)
    assert [len(table.rows) for table in tables] == [5, 3]
    gatys_ms, network_ms, amortized_ms = (float(row[1]) for row in tables[1].rows)
    assert network_ms < amortized_ms
    assert float(tables[1].rows[2][2]) == pytest.approx(gatys_ms / amortized_ms, rel=0.1, abs=0.06)
    assert state_file.read_text() == state_json and not (loop_directory / "rounds/0001").exists()


def test_optimize_style_loss_stops_at_the_target(splits, prototypes, rusty_samples):
    stylizer = NeuralStylizer(None, steps=1, content_weight=0.1, mask_train_iters=1)
    masks, style_index = splits.train.compute_masks(prototypes), torch.tensor([0])
    stylizer.fit(rusty_samples.images[:8], splits.train.images, masks, 0)
    image, mask = normalize_exposure(splits.train.images[:1], masks[:1])[0], masks[:1]
    loss = stylizer.loss(image, mask, stylizer.compute_targets(image, mask, style_index))[0].item()
    assert optimize_style_loss(stylizer, image, mask, style_index, 2 * loss) == 1
    assert 1 < optimize_style_loss(stylizer, image, mask, style_index, loss / 2) < 100


def test_measure_sign_round_times_both_variants(sign_config, tmp_path, monkeypatch):
    config = load_sign_config(sign_config, {"retrain.batch_size": 2})
    monkeypatch.setattr(sign_benchmark, "load_sign_config", lambda path: config)
    measurements = list(sign_benchmark.measure_sign_round(tmp_path, 11))
    assert [(measurement.variant, len(measurement.seconds)) for measurement in measurements] == [
        ("eager", 2),
        ("graphed", 2),
    ]
