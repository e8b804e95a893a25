import pytest
import safetensors.torch
import torch
from support import make_images

from mmseg_advstyle.models.backbones.dinov2 import DINOv2
from mmseg_advstyle.models.backbones.mobilenet_v2 import DGMobileNetV2
from mmseg_advstyle.models.backbones.resnet import DGResNet

timm = pytest.importorskip("timm")
VIT_DIMENSIONS = dict(embed_dim=24, depth=1, img_size=56)


@pytest.mark.parametrize(
    ("backbone_type", "settings", "architecture", "band_count"),
    [
        (DGResNet, dict(depth=18), "resnet18", 4),
        (DGMobileNetV2, {}, "mobilenetv2_100", 1),
        (DINOv2, dict(out_indices=(0,), **VIT_DIMENSIONS), "vit_small_patch14_dinov2", 7),
    ],
)
def test_pretrained_stem_is_adapted_as_in_timm(backbone_type, settings, architecture, band_count):
    model = timm.create_model(architecture, **(VIT_DIMENSIONS if backbone_type is DINOv2 else {}))
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    init_cfg = dict(type="Pretrained", checkpoint="model.safetensors")
    backbone = backbone_type(in_channels=band_count, init_cfg=init_cfg, **settings)
    backbone.init_weights()
    rgb_stem, stem = (
        next(layer for layer in network.modules() if isinstance(layer, torch.nn.Conv2d))
        for network in (model, backbone)
    )
    expected = timm.models.adapt_input_conv(band_count, rgb_stem.weight.data)
    torch.testing.assert_close(stem.weight.data, expected)
    backbone(make_images(2, channels=band_count))[-1].sum().backward()
    assert stem.weight.grad is not None
