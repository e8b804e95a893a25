from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import (
    TARGETS,
    read_report_json,
    read_weights,
    write_sample,
)

from mmseg_advstyle import apis

FOG_DOMAIN_KEY = "dataloader.dataset.domains.fog"


def test_test_matches_training_and_the_stock_metric_on_each_target(config, run):
    scores = read_report_json(run)["scores"]
    assert (
        apis.test(config, run / "iter_8.pth", work_dir="all", options={"randomness.seed": 1})
        == scores
    )
    assert read_report_json("all")["seed"] == 304  # of the training run
    assert read_report_json("all")["training"] == read_report_json(run)["training"]

    cfg = apis.load_config(config)
    del cfg.model.augmenter, cfg.model.precision
    cfg.model.type, cfg.test_evaluator = "EncoderDecoder", dict(type="IoUMetric")
    for name in TARGETS:
        stock_scores = apis.test(cfg, run / "iter_8.pth", work_dir=name, targets=[name])
        assert stock_scores["mIoU"] == pytest.approx(scores[f"{name}/mIoU"], abs=0.02)


def test_mmsegmentation_inference_functions_match_evaluation(config, run):
    from mmseg.apis import MMSegInferencer, inference_model, init_model

    image = str(config.parent / "fog/images/00001.png")
    apis.test(config, run / "iter_8.pth", work_dir="w", targets=["fog"], out="masks")
    expected = np.asarray(Image.open("masks/fog/00001.png"))
    model = init_model(str(config), str(run / "iter_8.pth"), device="cpu")
    assert model.dataset_meta["classes"][0] == "road"
    function_mask = inference_model(model, image).pred_sem_seg.data[0].numpy()
    inferencer_mask = MMSegInferencer(str(config), str(run / "iter_8.pth"), device="cpu")(image)[
        "predictions"
    ]
    assert (function_mask != expected).mean() < 1e-3 and (inferencer_mask != expected).mean() < 1e-3


def test_test_reports_unknown_selection_for_a_bare_state_dict(config, run):
    torch.save(read_weights(run / "iter_8.pth"), "bare.pth")
    assert apis.test(config, "bare.pth", work_dir="w") == read_report_json(run)["scores"]
    assert read_report_json("w")["protocol"]["selection"] == "not recorded in the file"


def test_test_accepts_batches_of_mixed_sizes(config, run):
    write_sample(Path("small"), "a", np.zeros((33, 35), np.uint8))
    options = {f"test_{FOG_DOMAIN_KEY}.data_root": "small", "test_dataloader.batch_size": 3}
    scores = apis.test(config, run / "iter_8.pth", work_dir="w", options=options)
    assert scores["night/mIoU"] == pytest.approx(
        read_report_json(run)["scores"]["night/mIoU"], abs=0.02
    )


def test_test_saves_predictions_with_a_list_of_evaluators(config, run):
    cfg = apis.load_config(config)
    cfg.test_evaluator = [cfg.test_evaluator, dict(type="IoUMetric")]
    scores = apis.test(cfg, run / "iter_8.pth", work_dir="w", targets=["fog"], out="masks")
    assert scores["mIoU"] == pytest.approx(scores["fog/mIoU"], abs=0.02)
    assert Image.open("masks/fog/00001.png").size == (64, 40)
