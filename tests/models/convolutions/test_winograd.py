import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule, fuse_conv_bn
from mmengine.model import initialize
from support import (
    KernelSizeRecorder,
    build_tiny_segmentor,
    compute_derivatives,
    make_data_samples,
    make_images,
    make_labels,
)
from torch import nn

from mmseg_advstyle.models.convolutions import winograd
from mmseg_advstyle.models.convolutions.winograd import (
    WinogradConv2d,
    convert_to_winograd,
    select_tile_size,
    winograd_conv2d,
)


@pytest.fixture
def many_chunks(monkeypatch):
    monkeypatch.setattr(winograd, "_CHUNK_ELEMENTS", 0)
    monkeypatch.setattr(winograd, "_MIN_CHUNK_TILES", 5)


@pytest.mark.parametrize(
    ("kernel_size", "padding", "dilation", "tile_size", "size"),
    [
        (3, 1, 1, 2, (8, 8)),
        (3, 1, 1, 7, (15, 9)),
        (3, 1, 1, 4, (1, 2)),
        (3, 0, 1, 4, (9, 12)),
        (3, 4, 1, 3, (5, 6)),
        (3, 2, 2, 4, (11, 16)),
        (3, 6, 6, 3, (5, 20)),
        (5, 0, 1, 5, (14, 12)),
        (2, 1, 3, 6, (9, 9)),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
@pytest.mark.parametrize(
    ("batch_size", "memory_format"), [(1, torch.channels_last), (3, torch.contiguous_format)]
)
def test_winograd_conv2d_matches_pytorch_to_the_second_derivative(
    many_chunks,
    kernel_size,
    padding,
    dilation,
    tile_size,
    size,
    dtype,
    tolerance,
    batch_size,
    memory_format,
):
    layer = nn.Conv2d(3, 7, kernel_size, 1, padding, dilation).to(
        dtype, memory_format=memory_format
    )
    inputs = (
        torch.randn(batch_size, 3, *size, dtype=dtype)
        .contiguous(memory_format=memory_format)
        .requires_grad_()
    )

    def convolve(inputs):
        return winograd_conv2d(inputs, layer.weight, layer.bias, padding, dilation, tile_size).mul_(
            1
        )

    for actual, expected in zip(
        compute_derivatives(convolve, inputs, layer),
        compute_derivatives(layer, inputs, layer),
        strict=True,
    ):
        assert actual.shape == expected.shape
        assert (actual - expected).norm() < tolerance * expected.norm()


def test_winograd_conv2d_confines_an_overflow_to_its_image():
    inputs = torch.randn(2, 3, 6, 6)
    inputs[1] = torch.inf
    assert winograd_conv2d(inputs, torch.randn(4, 3, 3, 3), None, 1, 1, 4)[0].isfinite().all()


def test_select_tile_size_tiles_only_wide_layers():
    def select_size(channels, side_length, dilation=1):
        return select_tile_size(
            (2, channels, side_length, side_length), (channels, channels, 3, 3), dilation, dilation
        )

    assert 4 < select_size(256, 192) <= 7  # larger tiles have too much rounding error
    assert select_size(512, 48, dilation=12) == 4  # the pixel count of one dilation phase
    assert select_size(16, 192) == select_size(512, 2) == 1


@pytest.mark.parametrize(
    "settings",
    [
        dict(stride=2),
        dict(groups=2),
        dict(padding="same"),
        dict(padding=(1, 0)),
        dict(dilation=(1, 2)),
        dict(padding=1, padding_mode="reflect"),
        dict(kernel_size=(3, 1)),
        dict(kernel_size=1),
    ],
    ids=str,
)
def test_convert_to_winograd_skips_ineligible_layers(settings):
    model = nn.Sequential(nn.Conv2d(4, 4, **{"kernel_size": 3, **settings}))
    convert_to_winograd(model)
    assert type(model[0]) is nn.Conv2d


def test_convert_to_winograd_preserves_initialization_and_fusion():
    def build_block(is_converted):
        torch.manual_seed(0)
        block = ConvModule(4, 4, 3, norm_cfg=dict(type="BN")).eval()
        if is_converted:
            convert_to_winograd(block)
        initialize(block, dict(type="Normal", layer="Conv2d"))
        return block

    stock, converted, images = build_block(False), build_block(True), torch.randn(1, 4, 6, 6)
    assert type(converted.conv) is WinogradConv2d
    torch.testing.assert_close(converted.state_dict(), stock.state_dict(), atol=0, rtol=0)
    assert fuse_conv_bn(converted).conv.bias is not None
    torch.testing.assert_close(converted(images), stock(images))


@pytest.fixture
def layer_and_inputs():
    """A layer, and inputs for which it selects Winograd's algorithm."""
    return WinogradConv2d(64, 64, 3, padding=1, dilation=2), torch.randn(4, 64, 34, 34)


def test_winograd_module_supports_copying_and_pickling(layer_and_inputs):
    layer, inputs = layer_and_inputs
    expected = F.conv2d(inputs, layer.weight, layer.bias, padding=1, dilation=2)
    for variant in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        with KernelSizeRecorder() as recorder:
            torch.testing.assert_close(variant(inputs), expected, atol=1e-4, rtol=0)
        assert not recorder.sizes


def test_winograd_module_falls_back_under_autocast_and_tracing(layer_and_inputs):
    layer, inputs = layer_and_inputs
    with torch.autocast("cpu"):
        assert layer(inputs).dtype == torch.bfloat16
    assert "aten.conv2d" in str(torch.export.export(layer, (inputs,)).graph)
    torch.testing.assert_close(
        torch.fx.symbolic_trace(layer)(inputs), layer(inputs), atol=1e-4, rtol=0
    )
    gradient = torch.func.grad(lambda inputs: layer(inputs).sum())(inputs)
    expected = torch.autograd.grad(layer(inputs.requires_grad_()).sum(), inputs)[0]
    torch.testing.assert_close(gradient, expected, atol=1e-4, rtol=0)


def test_winograd_module_backward_ignores_autocast(layer_and_inputs):
    layer, inputs = layer_and_inputs
    loss = layer(inputs.requires_grad_()).square().sum()
    expected = torch.autograd.grad(loss, inputs, retain_graph=True)
    with torch.autocast("cpu"):
        torch.testing.assert_close(torch.autograd.grad(loss, inputs), expected)


@pytest.mark.parametrize("disabled_key", ["model.winograd", "model.channels_last"])
def test_winograd_training_step_matches_direct_convolution(monkeypatch, disabled_key):
    monkeypatch.setattr(
        winograd, "select_tile_size", lambda *_: 3
    )  # the tiny network is too narrow
    gradients, direct_counts = [], []
    for overrides in ({}, {disabled_key: False}):
        model = build_tiny_segmentor(**{"model.winograd": True, **overrides})
        with KernelSizeRecorder() as recorder:
            losses = (
                model.double()
                .train()
                .loss(make_images(2).double(), make_data_samples(make_labels(2)))
            )
        model.parse_losses(losses)[0].backward()
        gradients.append([weight.grad for weight in model.parameters()])
        direct_counts.append(recorder.sizes.count((3, 3)))
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=0)
    assert direct_counts[0] == 2 * 3 < direct_counts[1]  # the strided ones, in both forward passes


def test_winograd_caches_from_inference_mode_support_training():
    inputs, weight = torch.randn(1, 2, 13, 3), torch.randn(2, 2, 4, 4, requires_grad=True)
    with torch.inference_mode():
        winograd_conv2d(inputs, weight, None, 1, 1, 2)
    actual = torch.autograd.grad(
        winograd_conv2d(inputs, weight, None, 1, 1, 2).square().sum(), weight, create_graph=True
    )
    expected = torch.autograd.grad(F.conv2d(inputs, weight, padding=1).square().sum(), weight)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-4)
