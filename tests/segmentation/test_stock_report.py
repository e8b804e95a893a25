from pathlib import Path

import mmseg
import pytest
from mmengine.config import Config
from mmengine.runner import Runner
from support import read_report_json
from test_docs import write_example

from mmseg_advstyle import apis
from mmseg_advstyle.segmentation.datasets.synthetic import write_scenes

STOCK_CONFIG = "segformer/segformer_mit-b0_8xb1-160k_cityscapes-1024x1024.py"
LOADING = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), dict(type="PackSegInputs")]


@pytest.fixture
def stock_config():
    """Add the manual's three lines to a config of MMSegmentation, on two small images."""
    write_scenes(Path("scenes"), 2, size=(32, 32))
    stock_path = Path(mmseg.__file__).parent / ".mim/configs" / STOCK_CONFIG
    Path("your_config.py").write_text(f"_base_ = {str(stock_path)!r}")
    cfg = Config.fromfile(write_example("advstyle_config.py"))
    cfg.model.backbone.update(init_cfg=None, num_layers=[1, 1, 1, 1], embed_dims=8)
    cfg.model.decode_head.update(in_channels=[8, 16, 40, 64], channels=8, num_classes=6)
    cfg.model.data_preprocessor.size = (32, 32)
    cfg.train_cfg.update(max_iters=1, val_interval=1)
    for loader in (cfg.train_dataloader, cfg.val_dataloader, cfg.test_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
        loader.dataset.update(
            data_root="scenes",
            data_prefix=dict(img_path="images", seg_map_path="labels"),
            img_suffix=".png",
            seg_map_suffix=".png",
            pipeline=LOADING,
        )
    return cfg


def test_stock_config_writes_a_report_with_the_stock_score(stock_config):
    runner = apis.train(stock_config, work_dir="run")
    score = read_report_json("run")["scores"]["cityscapes/mIoU"]
    assert score == pytest.approx(runner.message_hub.get_scalar("val/mIoU").current(), abs=0.006)
    assert score > 0 and len(apis.compare_runs(["run"]).rows) == 1


def test_stock_report_hook_works_under_the_stock_runner(stock_config):
    stock_config.update(work_dir="run")
    stock_config.default_hooks.report = dict(type="StockReportHook")
    metrics = Runner.from_cfg(stock_config).test()
    score = read_report_json("run")["scores"]["mean/mIoU"]
    assert score == pytest.approx(metrics["mIoU"], abs=0.006)
