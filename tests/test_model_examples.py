import runpy

import pytest
import torch
from support import build_model, make_images, make_labels
from test_docs import write_example
from torch import nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.rpn import AnchorGenerator


def build_detector():
    backbone = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.BatchNorm2d(8), nn.ReLU())
    backbone.out_channels = 8
    return FasterRCNN(
        backbone,
        min_size=32,
        max_size=64,
        rpn_anchor_generator=AnchorGenerator(((16,),), ((1.0,),)),
        box_head=TwoMLPHead(8 * 7**2, 16),
        box_predictor=FastRCNNPredictor(16, 2),
    )


def test_detector_example_raises_the_loss_and_trains():
    example, detector = runpy.run_path(write_example("detector_loop.py")), build_detector()
    image = 0.25 + torch.rand(3, 32, 48) / 2
    target = dict(boxes=torch.tensor([[8.0, 8, 24, 24]]), labels=torch.tensor([1]))
    augmented = example["augment_image"](detector, image, target)
    assert detector.backbone[1].num_batches_tracked == 0
    assert all(module.training for module in detector.modules())

    detector.backbone.eval()
    clean_loss, augmented_loss = (sum(detector([x], [target]).values()) for x in (image, augmented))
    assert augmented_loss > clean_loss

    optimizer = torch.optim.SGD(detector.train().parameters(), lr=0.02)
    images, targets = [image, image[:, :, :32]], [target, target]
    losses = [example["train_step"](detector, optimizer, images, targets) for _ in range(3)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", ["timm_config.py", "torchvision_config.py"])
def test_network_example_computes_a_loss(name):
    pytest.importorskip("timm")
    options = {"model.backbone.depths": (1, 1, 1, 1)} if "timm" in name else {}
    model = build_model(write_example(name, "models.md"), **options)
    losses = model.loss(make_images(2), make_labels(2))
    assert losses["style_step"] > 0 and losses["decode.loss_ce"].isfinite()
