import pytest
import torch
import torch.nn.functional as F
from classification_support import build_classifier, make_digit_batch
from mmengine.registry import init_default_scope
from support import KernelSizeRecorder, compute_derivatives

from mmseg_advstyle.models.convolutions.row_conv import RowConv


@pytest.mark.parametrize("size", [(14, 14), (9, 19), (12, 14), (14, 5)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-11), (torch.float32, 1e-4)])
@pytest.mark.parametrize(
    ("batch_size", "memory_format"), [(1, torch.channels_last), (2, torch.contiguous_format)]
)
def test_row_conv_matches_pytorch_to_the_second_derivative(
    size, dtype, tolerance, batch_size, memory_format
):
    torch.manual_seed(0)
    layer = RowConv(3, 7).to(dtype, memory_format=memory_format)
    inputs = torch.randn(batch_size, 3, *size, dtype=dtype, requires_grad=True)
    reference = compute_derivatives(
        lambda inputs: F.conv2d(inputs, layer.weight, layer.bias), inputs, layer
    )
    for actual, expected in zip(compute_derivatives(layer, inputs, layer), reference, strict=True):
        assert actual.shape == expected.shape
        assert (actual - expected).norm() < tolerance * expected.norm()


def build_digits_model(tuned):
    init_default_scope("mmpretrain")
    return build_classifier(
        "digits_advstyle", **{"model.backbone.tuned": tuned, "model.winograd": tuned}
    )


@pytest.mark.parametrize(
    ("tuned", "context", "sizes"),
    [
        (True, torch.enable_grad, [(5, 1)]),
        (True, lambda: torch.autocast("cpu"), [(5, 5)] * 2),
        (False, torch.enable_grad, [(5, 5)] * 2),
    ],
    ids=["fp32", "bf16", "untuned"],
)
def test_digits_net_replaces_convolutions_only_in_fp32(tuned, context, sizes):
    backbone = build_digits_model(tuned).backbone
    with context(), KernelSizeRecorder() as recorder:
        backbone(torch.rand(32, 3, 32, 32, requires_grad=True))
    assert recorder.sizes == sizes


def test_digits_net_tuned_step_matches_untuned_step():
    reference, tuned = (build_digits_model(is_tuned).double().train() for is_tuned in (False, True))
    tuned.load_state_dict(reference.state_dict())
    images, labels = make_digit_batch(4)
    gradients = [
        torch.autograd.grad(model.loss(images.double(), labels)["loss"], list(model.parameters()))
        for model in (reference, tuned)
    ]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=0)
