import pytest
import torch
from support import build_tiny_segmentor

from mmseg_advstyle import apis
from mmseg_advstyle.errors import InputError


def test_train_refuses_mismatched_weights_unless_head_is_replaced(config):
    torch.save(
        build_tiny_segmentor(**{"model.decode_head.num_classes": 4}).state_dict(), "four.pth"
    )
    options = {"load_from": "four.pth", "train_cfg.max_iters": 1, "optim_wrapper.optimizer.lr": 0.0}
    with pytest.raises(InputError, match=r"(?s)conv_seg\.weight.*--replace-head"):
        apis.train(config, work_dir="w", validate=False, options=options)
    model = apis.train(
        config, work_dir="w", validate=False, replace_head=True, options=options
    ).model
    assert torch.equal(
        model.backbone.conv1.weight.cpu(), torch.load("four.pth")["backbone.conv1.weight"]
    )
    options["model.backbone.depth"] = 34
    with pytest.raises(InputError, match="config that it was trained with"):
        apis.train(config, work_dir="w", validate=False, replace_head=True, options=options)
