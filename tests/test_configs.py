import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from mmengine.model import revert_sync_batchnorm
from mmseg.registry import DATASETS, MODELS
from support import ROOT, build_model, write_sample
from torch.optim.optimizer import register_optimizer_step_pre_hook

from mmseg_advstyle.apis import load_config, train
from mmseg_advstyle.segmentation.datasets.synthetic import write_scenes

EXCLUDED_DIRECTORIES = ("_base_", "classification", "signs")  # the last two have their own tests
CONFIGS = sorted(
    path for path in ROOT.glob("configs/*/*.py") if path.parent.name not in EXCLUDED_DIRECTORIES
)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_config_builds_its_model_and_transforms_a_sample(path):
    cfg, name = load_config(path), str(path.relative_to(ROOT))
    assert cfg.custom_imports.imports == ["mmseg_advstyle"]
    assert cfg.val_dataloader == cfg.test_dataloader
    if "advstyle" in name or "baseline" in name:
        assert ("augmenter" in cfg.model) == ("advstyle" in name)

    write_sample(Path("data"), "a", np.zeros((40, 60), np.uint8))
    pipeline = cfg.train_dataloader.dataset.pipeline
    sample = DATASETS.build(dict(type="SegFolder", data_root="data", pipeline=pipeline))[0]
    assert sample["inputs"].shape == (3, *[pipeline[2].crop_size] * 2)

    if path.parent.name == "networks":
        return  # some need a real device; models/backbones/test_external.py builds them
    for key in ("style_norm", "antialias"):  # these need a real device
        cfg.model.backbone.pop(key, None)
    with torch.device("meta"):
        model = MODELS.build(dict(cfg.model, augmenter=None, regularizers=None))
        logits = revert_sync_batchnorm(model).eval()(torch.zeros(1, 3, 64, 64))
    assert logits.shape[1] == (6 if "demo" in name else 7 if "loveda" in name else 19)


@pytest.mark.parametrize(
    "name",
    [
        "advstyle/deeplabv3plus_mobilenetv2_isw_gtav.py",
        "advstyle/deeplabv3plus_r50_ibn_gtav.py",
        "shade/deeplabv3plus_r50_advstyle_gtav.py",
        "small/best.py",
    ],
)
def test_config_gives_every_weight_a_gradient(name):
    # A weight without a gradient makes DDP raise an error.
    write_scenes(Path("data"), 2, size=(40, 60))
    cfg = load_config(name, {"model.backbone.init_cfg": None, "default_hooks.checkpoint": None})
    pipeline = cfg.train_dataloader.dataset.pipeline
    pipeline[2].crop_size = 32
    cfg.train_dataloader.dataset = dict(type="SegFolder", data_root="data", pipeline=pipeline)
    weights_without_gradient = []

    def record_weights(optimizer, *arguments):
        weights = [w for group in optimizer.param_groups for w in group["params"]]
        weights_without_gradient.append([w for w in weights if w.requires_grad and w.grad is None])

    with register_optimizer_step_pre_hook(record_weights):
        options = {"train_cfg.max_iters": 1, "train_dataloader.batch_size": 2}
        train(cfg, validate=False, options=options)
    assert weights_without_gradient == [[]]


def test_configs_cover_each_row_of_the_paper():
    name_templates = [
        "mobilenetv2{}_gtav",
        "r50{}_gtav",
        "r101{}_gtav",
        "r101{}_synthia",
        "r50{}_gtav+synthia",
    ]
    for method, name_template, norm in itertools.product(
        ("baseline", "advstyle"), name_templates, ("", "_ibn", "_isw")
    ):
        config_path = ROOT / "configs" / method / f"deeplabv3plus_{name_template.format(norm)}.py"
        assert config_path in CONFIGS


@pytest.mark.parametrize(
    ("backbone", "expected_parameter_count"),
    [("r50", 45_081_542), ("r101", 64_073_670), ("mobilenetv2", 14_840_966)],
)
def test_networks_have_the_papers_parameter_counts(backbone, expected_parameter_count):
    model = build_model(ROOT / f"configs/advstyle/deeplabv3plus_{backbone}_gtav.py").eval()
    assert sum(p.numel() for p in model.parameters()) == expected_parameter_count
    assert model.backbone(torch.zeros(1, 3, 64, 64))[-1].shape[2:] == (4, 4)


def test_heads_are_initialized_with_kaiming_fan_in():
    model = build_model(
        ROOT / "configs/baseline/deeplabv3plus_mobilenetv2_gtav.py",
        **{"model.backbone.init_cfg": None},
    )
    model.init_weights()
    for conv in (
        model.decode_head.aspp[1].conv,
        model.decode_head.conv_seg,
        model.auxiliary_head.conv.conv,
    ):
        assert conv.weight.std().item() == pytest.approx(
            (2 / conv.weight[0].numel()) ** 0.5, rel=0.05
        )
        assert conv.bias is None or not conv.bias.any()


def test_synthia_config_scores_sixteen_classes():
    from mmseg_advstyle.segmentation.datasets.cityscapes_classes import CLASSES

    cfg = load_config(ROOT / "configs/advstyle/deeplabv3plus_r101_isw_synthia.py")
    excluded = set(CLASSES) ^ set(cfg.test_dataloader.dataset.score_classes)
    assert excluded == {"terrain", "truck", "train"}


def test_model_index_lists_each_full_scale_config():
    files = yaml.safe_load((ROOT / "model-index.yml").read_text())["Import"]
    indexed_configs = [
        ROOT / model["Config"]
        for file in files
        for model in yaml.safe_load((ROOT / file).read_text())["Models"]
    ]
    assert sorted(indexed_configs) == [
        path for path in CONFIGS if path.parent.name not in ("demo", "small")
    ]
