import torch
from mmengine.optim import build_optim_wrapper
from torch import nn

import mmseg_advstyle.engine.optimizers  # noqa: F401

SGD = dict(type="SGD", lr=0.01, momentum=0.9, weight_decay=5e-4)


def build_network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1)).double()


def test_fused_constructor_matches_default_updates():
    weights = []
    for name, is_fused in (("Fused", True), ("Default", False)):
        model, constructor = build_network(), f"{name}OptimWrapperConstructor"
        wrapper = build_optim_wrapper(model, dict(optimizer=SGD, constructor=constructor))
        assert bool(wrapper.optimizer.defaults.get("fused")) == is_fused
        for _ in range(3):
            wrapper.update_params(model(torch.ones(3).double()).square().sum())
        weights.append(model.state_dict())
    torch.testing.assert_close(*weights)


def test_module_lr_constructor_builds_one_group_per_factor():
    config = dict(
        optimizer=SGD, constructor="ModuleLROptimWrapperConstructor", paramwise_cfg={"0": 0.5}
    )
    groups = build_optim_wrapper(build_network(), config).optimizer.param_groups
    assert [(group["lr"], len(group["params"])) for group in groups] == [(0.005, 2), (0.01, 2)]
