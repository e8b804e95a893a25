from pathlib import Path

import pytest
import torch
from classification_support import load_small_config
from support import assert_same_weights, read_weights

from mmseg_advstyle import apis


@pytest.mark.skipif(torch.cuda.is_available(), reason="exact only on the CPU")
def test_stock_wrappers_loop_and_hooks_resume_exactly(pacs, quick_config_text):
    cfg = load_small_config("pacs_erm", pacs)
    load_step, resize_step, pack_step = cfg.train_dataloader.dataset.pipeline
    pipeline = [load_step, resize_step, dict(type="RandomFlip", prob=0.5), pack_step]
    native = dict(type="PACS", data_root=str(pacs), name="photo", max_samples=6, pipeline=pipeline)
    stock = dict(type="CustomDataset", data_root=str(pacs / "sketch"), indices=4, pipeline=pipeline)
    children = [dict(type="ClassBalancedDataset", dataset=native, oversample_thr=1.5), stock]
    concat = dict(type="ConcatDataset", datasets=children)
    cfg.train_dataloader.dataset = dict(type="RepeatDataset", dataset=concat, times=1)
    cfg.train_dataloader.sampler = dict(type="DefaultSampler", shuffle=True)
    cfg.train_cfg = dict(by_epoch=True, max_epochs=2)
    cfg.custom_hooks = [dict(type="EMAHook", momentum=0.3)]
    cfg.default_hooks.checkpoint.update(save_best="accuracy/top1", max_keep_ckpts=-1)

    last_checkpoint_name = f"iter_{apis.train(cfg, work_dir='w', targets=['cartoon']).iter}.pth"
    options = {"load_from": "w/iter_3.pth"}
    apis.train(cfg, work_dir="resumed", validate=False, resume=True, options=options)
    assert_same_weights(
        read_weights(f"w/{last_checkpoint_name}"), read_weights(f"resumed/{last_checkpoint_name}")
    )
    assert len(list(Path("w").glob("best_accuracy_top1_*.pth"))) == 1
