"""The wrapper on stock classifiers, and every shipped config."""

import re
import sys
from pathlib import Path

import mmpretrain
import pytest
import torch
import torch.nn.functional as F
from classification_support import CONFIGS, NAMES, build_classifier, load_small_config
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from support import ROOT
from torch.testing import assert_close

from mmseg_advstyle.apis import load_config
from mmseg_advstyle.errors import DependencyError

VIT_BACKBONE = dict(
    type="VisionTransformer",
    arch=dict(embed_dims=8, num_layers=1, num_heads=1, feedforward_channels=8),
    img_size=16,
    patch_size=8,
)
LINEAR_HEAD = dict(type="LinearClsHead", in_channels=8, num_classes=3)
STOCK_VARIANTS = {
    "transformer": dict(head=dict(LINEAR_HEAD, type="VisionTransformerClsHead")),
    "smoothing": dict(
        head=dict(LINEAR_HEAD, loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1))
    ),
    "mixup": dict(head=LINEAR_HEAD, train_cfg=dict(augments=dict(type="Mixup", alpha=1.0))),
    "multi-label": dict(head=dict(LINEAR_HEAD, type="MultiLabelLinearClsHead")),
}


@pytest.mark.parametrize("variant", STOCK_VARIANTS)
def test_classifier_keeps_a_stock_models_loss_and_predictions(variant):
    preprocessor = dict(num_classes=3, mean=[128] * 3, std=[64] * 3, to_onehot="multi" in variant)
    copy_config = Config(
        dict(STOCK_VARIANTS[variant], backbone=VIT_BACKBONE, data_preprocessor=preprocessor)
    ).to_dict
    stock = MODELS.build(dict(copy_config(), type="ImageClassifier"))
    model = MODELS.build(
        dict(copy_config(), type="DGClassifier", precision="fp32", augmenter=dict(type="AdvStyle"))
    )
    model.load_state_dict(stock.state_dict())
    assert (model.mean_loss_key is not None) == (variant == "transformer")

    samples = [DataSample().set_gt_label(label) for label in (0, 1, 2, 1)]
    data = dict(inputs=torch.rand(4, 3, 16, 16) * 255, data_samples=samples)
    images, samples = model.data_preprocessor(data, True).values()
    augmented = model.augment_images(images, samples)
    assert (
        model.compute_per_image_losses(augmented, samples)
        > model.compute_per_image_losses(images, samples)
    ).all()
    expected = stock.loss(torch.cat([images, augmented]), samples * 2)["loss"]
    assert_close(model.train().loss(images, samples)["loss"], expected)
    assert_close(*(m.eval()(images, mode="predict")[0].pred_score for m in (model, stock)))


@pytest.mark.parametrize("name", NAMES)
def test_shipped_config_trains_all_parameters(name, pacs):
    cfg = load_config(CONFIGS / f"{name}.py")
    assert cfg.val_dataloader == cfg.test_dataloader
    assert ("augmenter" in cfg.model) == any(word in name for word in ("style", "stretch", "best"))
    size = 32 if name.startswith("digits") else 24
    model = build_classifier(
        name if name.startswith("digits") else load_small_config(name, pacs)
    ).train()
    model.is_scheduled = model.head.is_scheduled = True
    optimizer, unused_parameters = build_optim_wrapper(model, cfg.optim_wrapper), []
    optimizer.optimizer.register_step_pre_hook(
        lambda *_: unused_parameters.extend(
            name for name, p in model.named_parameters() if p.grad is None
        )
    )
    batch = dict(inputs=torch.randint(256, (2, 3, size, size)).byte(), data_samples=torch.arange(2))
    assert model.train_step(batch, optimizer)["loss"].isfinite()
    assert unused_parameters == []  # an unused parameter makes DDP raise an error


def test_classifier_accepts_several_labels_for_each_image():
    head = dict(LINEAR_HEAD, type="MultiLabelLinearClsHead")
    model = MODELS.build(dict(type="DGClassifier", backbone=VIT_BACKBONE, head=head)).eval()
    images, samples = (
        torch.rand(2, 3, 16, 16),
        [DataSample().set_gt_label(y) for y in ([0, 2], [1])],
    )
    target = torch.tensor([[1.0, 0, 1], [0, 1, 0]])
    expected = F.binary_cross_entropy_with_logits(model(images), target, reduction="none").mean(1)
    assert_close(
        model.compute_per_image_losses(images, model.build_batch(images, samples).targets), expected
    )


def test_documented_config_wraps_a_stock_classifier():
    stock = Path(mmpretrain.__file__).parent / ".mim/configs/_base_/models/resnet18_cifar.py"
    Path("your_mmpretrain_config.py").write_text(
        f"default_scope = 'mmpretrain'\n{stock.read_text()}"
    )
    text = (ROOT / "docs/classification.md").read_text(encoding="utf-8")
    Path("config.py").write_text(re.search(r"```python\n(.*?)```", text, re.S)[1])
    model = build_classifier(Path("config.py")).train()
    assert model.loss(255 * torch.rand(2, 3, 32, 32), torch.arange(2))["style_step"] > 0


def test_load_config_names_the_missing_mmpretrain(monkeypatch):
    monkeypatch.delitem(sys.modules, "mmseg_advstyle.classification")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(DependencyError, match=r"pip install (onedl-)?mmpretrain"):
        load_config(CONFIGS / "digits_erm.py")
