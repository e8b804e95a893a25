import pytest
import safetensors.torch
import torch
import torchvision
from support import make_images

from mmseg_advstyle.core import checkpoint as checkpoint_module
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.models.backbones.mobilenet_v2 import DGMobileNetV2
from mmseg_advstyle.models.backbones.resnet import DGResNet


def load_backbone(backbone_type, source, **settings):
    backbone = backbone_type(init_cfg=dict(type="Pretrained", checkpoint=str(source)), **settings)
    backbone.init_weights()
    backbone.eval()
    return backbone


def randomize_batch_norm(model):
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.data.uniform_(0.5, 1.5)
            layer.bias.data.normal_(0, 0.1)
    model(make_images(4, (64, 64)))
    return model.eval()


@pytest.fixture
def resnet(tmp_path):
    model = randomize_batch_norm(torchvision.models.resnet18())
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    return model


def test_resnet_with_hub_weights_matches_torchvision(resnet, monkeypatch):
    monkeypatch.setattr(
        checkpoint_module, "hf_hub_download", lambda repo, name: {"a/b": name}[repo]
    )
    expected = torch.nn.Sequential(*list(resnet.children())[:-2])(make_images(2))
    torch.testing.assert_close(
        load_backbone(DGResNet, "hf://a/b", depth=18)(make_images(2))[-1], expected
    )


def test_resnet_style_norm_follows_the_stem_and_two_residual_sums(resnet):
    backbone = load_backbone(
        DGResNet, "model.safetensors", depth=18, style_norm=dict(type="InstanceNorm")
    )
    norm = torch.nn.functional.instance_norm
    features = make_images(2, (64, 64))
    result = backbone(features)[1]
    features = resnet.maxpool(
        norm(resnet.conv1(features), weight=resnet.bn1.weight, bias=resnet.bn1.bias).relu()
    )
    for first_block, last_block in (resnet.layer1, resnet.layer2):
        features = first_block(features)
        features = norm(
            features
            + last_block.bn2(last_block.conv2(last_block.bn1(last_block.conv1(features)).relu()))
        ).relu()
    torch.testing.assert_close(result, features, atol=1e-4, rtol=1e-4)


def convert_to_timm_keys(model):
    """Map torchvision's weights to the keys of timm's MobileNetV2, which have the same order."""
    layers = [
        "conv_stem",
        "bn1",
        *(f"blocks.0.0.{name}" for name in ("conv_dw", "bn1", "conv_pw", "bn2")),
    ]
    for stage, block_count in enumerate((2, 3, 4, 3, 3, 1), 1):
        for block in range(block_count):
            names = ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
            layers += [f"blocks.{stage}.{block}.{name}" for name in names]
    layers += ["conv_head", "bn2", "classifier"]
    leaves = [layer for layer in model.modules() if list(layer.parameters(recurse=False))]
    return {
        f"{name}.{key}": value
        for name, layer in zip(layers, leaves, strict=True)
        for key, value in layer.state_dict().items()
    }


@pytest.mark.parametrize("get_state_dict", [convert_to_timm_keys, torch.nn.Module.state_dict])
def test_mobilenet_loads_timm_and_torchvision_keys(get_state_dict):
    model = randomize_batch_norm(torchvision.models.mobilenet_v2())
    torch.save(get_state_dict(model), "weights.pth")
    depthwise = model.features[14].conv[1][0]
    depthwise.stride, depthwise.dilation, depthwise.padding = (1, 1), (2, 2), (2, 2)
    features = make_images(2, (64, 64))
    expected = tuple(model.features[:end](features) for end in (7, 18, 19))
    torch.testing.assert_close(load_backbone(DGMobileNetV2, "weights.pth")(features), expected)


def test_pretrained_backbone_rejects_mismatched_weights(resnet):
    with pytest.raises(InputError, match=r"layer1\.2\.conv1\.weight: not in the file"):
        load_backbone(DGResNet, "model.safetensors", depth=34)


def test_pretrained_backbone_reports_a_failed_download(monkeypatch):
    def raise_connection_error(*arguments):
        raise ConnectionError

    monkeypatch.setattr(checkpoint_module, "hf_hub_download", raise_connection_error)
    with pytest.raises(
        InputError, match=r"(?s)timm/missing.*model\.backbone\.init_cfg\.checkpoint="
    ):
        load_backbone(DGResNet, "hf://timm/missing", depth=18)
