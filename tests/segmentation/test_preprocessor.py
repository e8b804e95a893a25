import numpy as np
import pytest
import tifffile
from support import save_image

from mmseg_advstyle import apis
from mmseg_advstyle.engine.sample_batches import build_source_dataset, iter_sample_batches


def test_generated_config_trains_on_four_bands_in_file_order(tmp_path, quick_config_text):
    rng = np.random.default_rng(0)
    images = rng.integers((1, 500, 1000, 2000), (1000, 2000, 3000, 4000), (2, 64, 64, 4), np.uint16)
    for index, image in enumerate(images):
        save_image(tmp_path / f"data/labels/{index}.png", np.tri(64, dtype=np.uint8))
        (tmp_path / "data/images").mkdir(exist_ok=True)
        tifffile.imwrite(f"data/images/{index}.tif", image)
    settings = dict(classes=["a", "b"], backbone="r18_light", recipe="advstyle")
    config = apis.generate_config("data", targets=["data"], **settings)
    options = {"train_cfg.max_iters": 1, "model.backbone.init_cfg": None}
    options |= {"train_dataloader.batch_size": 2, "train_dataloader.num_workers": 0}
    apis.train(config, work_dir="run", validate=False, options=options)

    model = apis.load_model(config, "run/iter_1.pth")
    dataset = build_source_dataset(model.cfg, training=False)
    inputs, _ = next(iter_sample_batches(model, dataset, 1, ""))
    mean, std = images.mean((0, 1, 2)), images.std((0, 1, 2))
    np.testing.assert_allclose(inputs[0].permute(1, 2, 0), (images[0] - mean) / std, atol=1e-3)
    low, high = model.augmenter.bounds.flatten(1).numpy()
    assert low * std + mean == pytest.approx([0] * 4, abs=1)
    assert high * std + mean == pytest.approx([4095] * 4, abs=1)
