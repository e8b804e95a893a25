import pytest
import torch
import torch.nn.functional as F
import workers
from mmengine.runner import Runner
from support import (
    ISW,
    assert_same_weights,
    build_tiny_segmentor,
    make_data_samples,
    make_images,
    make_labels,
    read_report_json,
    run_on_two_ranks,
)

from mmseg_advstyle import apis
from mmseg_advstyle.regularizers.isw import compute_covariance

pytestmark = pytest.mark.gpu


def make_batch():
    return make_images(4, (64, 64)).cuda(), make_data_samples(make_labels(4, (64, 64)).cuda())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_style_step_keeps_its_direction_in_half_precision(dtype):
    model, (images, data_samples) = (
        build_tiny_segmentor(**{"model.augmenter.clamp": False}).cuda(),
        make_batch(),
    )
    fp32_shift = model.augment_images(images, data_samples) - images
    with torch.autocast("cuda", dtype=dtype):
        autocast_shift = model.augment_images(images, data_samples) - images
    assert F.cosine_similarity(fp32_shift.flatten(), autocast_shift.flatten(), 0) > 0.95


@pytest.mark.parametrize("amp", [False, True])
def test_train_stays_finite_in_bf16_and_fp16(config, amp):
    hook = dict(type="ISWHook", warmup_iters=2, rounds=1, image_count=2)
    options = {**ISW, "default_hooks.isw": hook, "model.precision": "auto"}
    model = apis.train(config, work_dir="w", amp=amp, options=options).model
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert (read_report_json("w")["training"]["precision"] == "fp16") == amp


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_covariance_sums_half_features_in_fp32(dtype):
    x = torch.randn(2, 64, 48, 40).to("cuda", dtype, memory_format=torch.channels_last)
    covariances = [compute_covariance(features) for features in (x.requires_grad_(), x.double())]
    torch.testing.assert_close(covariances[0], covariances[1].float(), atol=1e-4, rtol=0)
    gradients = [
        torch.autograd.grad(1024 * covariance.abs().sum(), x)[0].float().flatten()
        for covariance in covariances
    ]
    assert F.cosine_similarity(*gradients, 0) > 0.999


def test_loader_pins_labels(config):
    cfg = apis.load_config(config, {"train_dataloader.pin_memory": True})
    data = next(iter(Runner.build_dataloader(cfg.train_dataloader, seed=0)))
    assert data["inputs"][0].is_pinned() and data["data_samples"][0].gt_sem_seg.data.is_pinned()


def test_segmentation_step_never_synchronizes():
    model, (images, data_samples) = (
        build_tiny_segmentor(**{"model.precision": "auto"}).cuda().train(),
        make_batch(),
    )
    model.loss(images, data_samples)
    torch.cuda.set_sync_debug_mode("error")
    try:
        model.parse_losses(model.loss(images, data_samples))[0].backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert model.backbone.conv1.weight.grad.isfinite().all()


def test_compiled_step_equals_eager_step():
    models = [
        build_tiny_segmentor(**{"model.compiled": compiled}).cuda().train()
        for compiled in (False, dict(fullgraph=True))
    ]
    losses, gradients = [model.loss(*make_batch()) for model in models], []
    torch.testing.assert_close(*losses, atol=1e-2, rtol=1e-2)
    for model, loss_dict in zip(models, losses):
        model.parse_losses(loss_dict)[0].backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters()]))
    assert F.cosine_similarity(*gradients, 0) > 0.95
    assert gradients[1].norm().item() == pytest.approx(gradients[0].norm().item(), rel=0.1)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="SyncBN needs two GPUs")
def test_sync_bn_synchronizes_weights_across_gpus(config, tmp_path):
    options = {
        "val_cfg": None,
        "val_dataloader": None,
        "val_evaluator": None,
        "default_hooks.checkpoint": None,
    }
    run_on_two_ranks(workers.train_and_save_weights, config, tmp_path, options)
    assert_same_weights(
        *(torch.load(tmp_path / f"rank{rank}.pt", map_location="cpu") for rank in range(2))
    )
