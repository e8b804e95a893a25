"""The contracts of every registered method: exact resumption, export and two-rank training."""

import pytest
import torch
from contract_support import (
    CLASSIFICATION_CONFIGS,
    list_methods,
    load_method_config,
    train_each_config,
)
from support import assert_same_weights, make_images, read_weights, run_on_two_ranks

from mmseg_advstyle import apis


@pytest.mark.parametrize("name", list_methods())
def test_method_resumes_exactly_and_exports(name, config, pacs):
    cfg = load_method_config(name, config, pacs)
    apis.train(cfg, work_dir="whole", validate=False)
    options = {"load_from": "whole/iter_3.pth"}
    apis.train(cfg, work_dir="resumed", validate=False, resume=True, options=options)
    weights = read_weights("whole/iter_6.pth")
    assert_same_weights(read_weights("resumed/iter_6.pth"), weights)
    with pytest.raises(AssertionError):
        assert_same_weights(read_weights("whole/iter_3.pth"), weights)
    if name in CLASSIFICATION_CONFIGS:
        return  # `export` is for segmentation

    model = apis.load_model(cfg, "whole/iter_6.pth", device="cpu")
    apis.export_weights(model, "weights.pth")
    assert not any(key.startswith("regularizers.") for key in read_weights("weights.pth"))
    exported = apis.load_model(cfg, "weights.pth", device="cpu")
    torch.testing.assert_close(exported(make_images(2)), model(make_images(2)), atol=1e-4, rtol=0)


def test_methods_synchronize_weights_across_ranks(config, pacs, tmp_path):
    options = {"train_cfg.max_iters": 4, "default_hooks.checkpoint": None}
    configs = {
        name: apis.load_config(load_method_config(name, config, pacs), options).to_dict()
        for name in list_methods()
    }
    run_on_two_ranks(train_each_config, configs, tmp_path)
    for name in configs:
        assert_same_weights(*(torch.load(tmp_path / name / f"rank{rank}.pt") for rank in range(2)))


def test_list_methods_finds_registered_classes():
    assert {"AdvStyle", "MixStyle", "StyleConsistency"} <= set(list_methods())
