"""The inference network computes the logits of the model that it copies."""

import pytest
import torch
from mmseg.models import EncoderDecoder
from mmseg.registry import MODELS
from support import ISW, ROOT, build_tiny_segmentor, make_images

from mmseg_advstyle import apis
from mmseg_advstyle.models import row_tiling
from mmseg_advstyle.segmentation.fusion import build_inference_network

NARROW_BACKBONE_OVERRIDES = {"model.backbone.base_channels": 4, "model.backbone.stem_channels": 4}


def build_baseline(name, overrides):
    overrides = {"model.backbone.init_cfg": None, "model.decode_head.channels": 8, **overrides}
    config = apis.load_config(ROOT / f"configs/baseline/deeplabv3plus_{name}_gtav.py", overrides)
    return MODELS.build(config.model)


def build_resnet50(**backbone):
    overrides = {f"model.backbone.{key}": value for key, value in backbone.items()}
    return build_baseline(
        "r50",
        {**NARROW_BACKBONE_OVERRIDES, "model.decode_head.in_channels": (16, 128), **overrides},
    )


@pytest.mark.parametrize(
    ("build_model", "expected_tiling"),
    [
        (build_tiny_segmentor, [True] * 4),
        (lambda: build_tiny_segmentor(**ISW), [False, False, True, True]),
        (lambda: build_tiny_segmentor(**{"model.decode_head.in_index": (-4, -1)}), [True] * 4),
        (build_resnet50, [True] * 4),
        (lambda: build_resnet50(deep_stem=True, style="caffe"), [True] * 4),
        (lambda: build_resnet50(avg_down=True), [False] * 4),
        (lambda: build_baseline("mobilenetv2", {}), [True] * 3),
    ],
    ids=["r18", "instance norm", "negative index", "r50", "deep stem", "avg_down", "mobilenetv2"],
)
def test_inference_network_in_row_tiles_matches_the_whole_image(
    monkeypatch, build_model, expected_tiling
):
    torch.manual_seed(0)
    model, images = build_model().double().eval(), make_images(1, (1403, 18)).double()
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d):  # gives distant pixels a measurable effect
            torch.nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            torch.nn.init.normal_(layer.bias, std=0.1)
    model.decode_head.fuse_upsampling = False
    expected = model(images, mode="tensor")
    model.decode_head.fuse_upsampling = True

    monkeypatch.setattr(row_tiling, "_CPU_TILE_PIXELS", 1)
    network, heights = build_inference_network(model), []
    first_stage = network.backbone.stages[0].stage
    first_stage.register_forward_pre_hook(lambda _, inputs: heights.append(inputs[0].shape[2]))
    with torch.no_grad():
        actual = network(images, mode="tensor")
    assert (actual - expected).abs().max() < 1e-9 * expected.abs().max()
    assert [stage.is_local for stage in network.backbone.stages] == expected_tiling
    assert (max(heights) < 700) == expected_tiling[0]
    torch.testing.assert_close(model(images, mode="tensor"), expected)  # the model is not modified


class SegmentorWithoutBackbone(EncoderDecoder):
    """Like MMSegmentation's SAN, which has an ``image_encoder``."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.encoder = self._modules.pop("backbone")

    def extract_feat(self, inputs):
        return self.encoder(inputs)


NECK_CONFIG = dict(
    type="MultiLevelNeck", in_channels=[16, 32, 64, 128], out_channels=4, scales=[1] * 4
)
PLUGIN_CONFIG = dict(cfg=dict(type="ContextBlock", ratio=0.5), position="after_conv3")


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: build_tiny_segmentor(**{"model.segmentor": SegmentorWithoutBackbone}),
        lambda: build_resnet50(plugins=[PLUGIN_CONFIG]),
        lambda: build_baseline(
            "r50",
            {
                **NARROW_BACKBONE_OVERRIDES,
                "model.neck": NECK_CONFIG,
                "model.decode_head.in_channels": (4, 4),
            },
        ),
    ],
    ids=["no backbone", "plugin", "neck"],
)
def test_inference_network_does_not_tile_unsupported_models(build_model):
    model, images = build_model().double().eval(), make_images(1, (40, 40)).double()
    network = build_inference_network(model)
    assert not any(isinstance(layer, row_tiling.RowTiledStage) for layer in network.modules())
    with torch.no_grad():
        torch.testing.assert_close(network(images, mode="tensor"), model(images, mode="tensor"))


class GlobalGate(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 3, 1)

    def forward(self, features):
        return features * self.conv(features.mean((2, 3), keepdim=True))


def test_row_tiled_stage_does_not_tile_an_unknown_module(monkeypatch):
    monkeypatch.setattr(row_tiling, "_CPU_TILE_PIXELS", 1)
    stage, images = torch.nn.Sequential(GlobalGate()), make_images(1)
    torch.testing.assert_close(row_tiling.RowTiledStage(stage)(images), stage(images))
