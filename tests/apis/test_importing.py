"""Importing a reference network that has RobustNet's architecture and parameter names."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from support import ROOT, build_model, make_images, read_weights
from torch import nn

from mmseg_advstyle.apis import import_robustnet
from mmseg_advstyle.errors import InputError


def build_conv_block(in_channels, out_channels, kernel_size=1, dilation=1, bias=False):
    conv = nn.Conv2d(
        in_channels,
        out_channels,
        kernel_size,
        padding=dilation * (kernel_size // 2),
        dilation=dilation,
        bias=bias,
    )
    return [conv, nn.BatchNorm2d(out_channels), nn.ReLU()]


def add_norm(block, channels, affine):
    block.instance_norm_layer = nn.InstanceNorm2d(channels, affine=affine)
    if hasattr(block, "bn3"):

        def forward(x):
            y = block.bn2(block.conv2(block.bn1(block.conv1(x)).relu())).relu()
            return block.instance_norm_layer(block.bn3(block.conv3(y)) + x).relu()

        block.forward = forward
    else:
        block.register_forward_hook(lambda m, _, output: m.instance_norm_layer(output))


class RobustNet(nn.Module):
    def __init__(self, backbone, norm):
        super().__init__()
        if backbone == "r50":
            resnet = torchvision.models.resnet50(replace_stride_with_dilation=(False, False, True))
            resnet.layer4[0].conv2.dilation = resnet.layer4[0].conv2.padding = (2, 2)
            stem_norm = nn.InstanceNorm2d(64, affine=norm == "_ibn") if norm else resnet.bn1
            stages = [
                [resnet.conv1, stem_norm, resnet.relu, resnet.maxpool],
                *(getattr(resnet, f"layer{i}") for i in range(1, 5)),
            ]
            normalized_blocks, (low_level, aux, high_level) = (
                [(resnet.layer1[-1], 256), (resnet.layer2[-1], 512)],
                (256, 1024, 2048),
            )
        else:
            blocks = torchvision.models.mobilenet_v2().features
            conv = blocks[14].conv[1][0]
            conv.stride, conv.dilation, conv.padding = (1, 1), (2, 2), (2, 2)
            stages = [blocks[a:b] for a, b in ((0, 2), (2, 7), (7, 11), (11, 18), (18, 19))]
            normalized_blocks, (low_level, aux, high_level) = (
                [(blocks[1], 16), (blocks[6], 32), (blocks[10], 64)],
                (32, 320, 1280),
            )
        for block, channels in normalized_blocks if norm else ():
            add_norm(block, channels, norm == "_ibn")
        for index, stage in enumerate(stages):
            self.add_module(f"layer{index}", nn.Sequential(*stage))
        self.aspp = nn.Module()
        self.aspp.img_conv = nn.Sequential(*build_conv_block(high_level, 256))
        shapes = [(1, 1), (3, 6), (3, 12), (3, 18)]
        self.aspp.features = nn.ModuleList(
            nn.Sequential(*build_conv_block(high_level, 256, *shape)) for shape in shapes
        )
        self.bot_aspp, self.bot_fine = (
            nn.Sequential(*build_conv_block(1280, 256)),
            nn.Sequential(*build_conv_block(low_level, 48)),
        )
        self.final1 = nn.Sequential(*build_conv_block(304, 256, 3), *build_conv_block(256, 256, 3))
        self.final2 = nn.Sequential(nn.Conv2d(256, 19, 1))
        self.dsn = nn.Sequential(
            *build_conv_block(aux, 512, 3, bias=True), nn.Dropout2d(0), nn.Conv2d(512, 19, 1)
        )

    def forward(self, x):
        low_level = self.layer1(self.layer0(x))
        auxiliary_features = self.layer3(self.layer2(low_level))
        high_level = self.layer4(auxiliary_features)
        pooled = self.aspp.img_conv(high_level.mean((2, 3), keepdim=True)).expand(
            -1, -1, *high_level.shape[2:]
        )
        context = self.bot_aspp(
            torch.cat([pooled, *(branch(high_level) for branch in self.aspp.features)], 1)
        )
        context = F.interpolate(context, low_level.shape[2:], mode="bilinear", align_corners=True)
        return self.final2(
            self.final1(torch.cat([self.bot_fine(low_level), context], 1))
        ), self.dsn(auxiliary_features)


def save_robustnet(backbone, norm, **extra_entries):
    model = RobustNet(backbone, norm)
    for layer in model.modules():
        if isinstance(layer, (nn.BatchNorm2d, nn.InstanceNorm2d)) and layer.affine:
            layer.weight.data.uniform_(0.5, 1)
            layer.bias.data.normal_(0, 0.2)
    state_dict = {
        f"module.{key}": value for key, value in {**model.state_dict(), **extra_entries}.items()
    }
    score = np.float64(0.3)
    torch.save(dict(state_dict=state_dict, epoch=51, mean_iu=score), "robustnet.pth")
    return model.eval()


def get_config_path(backbone, norm):
    return ROOT / f"configs/baseline/deeplabv3plus_{backbone}{norm}_gtav.py"


@pytest.mark.parametrize(
    ("backbone", "norm"),
    [("r50", "_ibn"), ("r50", "_isw"), *(("mobilenetv2", norm) for norm in ("", "_ibn", "_isw"))],
)
def test_import_robustnet_preserves_the_outputs(backbone, norm):
    robustnet = save_robustnet(backbone, norm)
    key_map = import_robustnet(get_config_path(backbone, norm), "robustnet.pth", "imported.pth")
    assert len(set(key_map.values())) == len(robustnet.state_dict())
    imported = build_model(get_config_path(backbone, norm)).eval()
    imported.load_state_dict(read_weights("imported.pth"), strict=norm != "_isw")
    x = make_images(1, (112, 128))
    with torch.no_grad():
        features = imported.backbone(x)
        result = imported.decode_head(features), imported.auxiliary_head(features)
        torch.testing.assert_close(result, robustnet(x), atol=1e-4, rtol=1e-4)


def test_import_robustnet_rejects_an_unexpected_key_or_another_variant():
    save_robustnet("mobilenetv2", "_ibn", extra=torch.zeros(1))
    with pytest.raises(InputError, match="extra: "):
        import_robustnet(get_config_path("mobilenetv2", "_ibn"), "robustnet.pth", "imported.pth")
    with pytest.raises(InputError, match="an IBN model"):
        import_robustnet(get_config_path("mobilenetv2", ""), "robustnet.pth", "imported.pth")
