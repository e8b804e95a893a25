import pytest
import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS
from support import build_model

from mmseg_advstyle import apis
from mmseg_advstyle.apis.tta import enable_tta
from mmseg_advstyle.segmentation.tta import AverageSegTTA


def build_test_batch(cfg):
    enable_tta(cfg)
    return pseudo_collate([DATASETS.build(cfg.test_dataloader.dataset)[0]])


@pytest.mark.parametrize(("bias", "expected"), [(-3.0, 0), (3.0, 1)])
def test_enable_tta_preserves_the_prediction_of_a_one_channel_head(config, bias, expected):
    head = dict(num_classes=2, out_channels=1, threshold=0.3)
    cfg = apis.load_config(config, {"model.decode_head": head, "tta_model.type": "SegTTAModel"})
    batch = build_test_batch(cfg)
    model = build_model(cfg.model).eval()
    assert isinstance(model, AverageSegTTA)
    torch.nn.init.zeros_(model.module.decode_head.conv_seg.weight)
    torch.nn.init.constant_(model.module.decode_head.conv_seg.bias, bias)
    (sample,) = model.test_step(batch)
    assert sample.pred_sem_seg.data.unique().tolist() == [expected]


def test_enable_tta_adds_views_to_the_pipeline_of_each_target(config):
    cfg = apis.load_config(config, {"test_dataloader.dataset.select": ["fog"]})
    load_step, *other_steps = cfg.test_dataloader.dataset.pipeline
    resize_step = dict(type="Resize", scale=(32, 20))
    cfg.test_dataloader.dataset.domains.fog.pipeline = [load_step, resize_step, *other_steps]
    batch = build_test_batch(cfg)
    assert [view[0].shape[2] for view in batch["inputs"]] == [24, 24, 32, 32, 40, 40]
    assert {view[0].gt_sem_seg.shape for view in batch["data_samples"]} == {(40, 64)}


def test_enable_tta_uses_a_custom_pipeline_unchanged(config):
    cfg = apis.load_config(config)
    cfg.tta_pipeline[1].transforms[0] = [dict(type="Resize", scale_factor=2.0)]
    assert [view[0].shape[2] for view in build_test_batch(cfg)["inputs"]] == [128, 128]
