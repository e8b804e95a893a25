from importlib.util import find_spec

import pytest
import safetensors.torch
import torch
from support import (
    TINY_VIT,
    assert_same_weights,
    build_tiny_vit,
    make_data_samples,
    make_images,
    make_labels,
    read_weights,
)

from mmseg_advstyle import apis
from mmseg_advstyle.core.checkpoint import find_state_dict_mismatches
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.models.backbones.dinov2 import DINOv2
from mmseg_advstyle.segmentation.predictor import SegmentationPredictor

timm = pytest.importorskip("timm")
pytest.importorskip("peft")
VIT_DIMENSIONS = dict(embed_dim=24, depth=2, img_size=56)
ADAMW_OPTIONS = {
    "optim_wrapper.constructor": "ModuleLROptimWrapperConstructor",
    "optim_wrapper.optimizer": dict(type="AdamW", lr=0.02, _delete_=True),
    "optim_wrapper.paramwise_cfg": dict(backbone=0.5),
}


@pytest.mark.parametrize("arch", ["vit_small_patch14_dinov2", "vit_small_patch14_reg4_dinov2"])
def test_dinov2_initially_matches_timm(arch):
    source = timm.create_model(arch, num_classes=0, **VIT_DIMENSIONS).eval()
    for weight in source.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    safetensors.torch.save_file(source.state_dict(), "w.safetensors")
    init_cfg = dict(type="Pretrained", checkpoint="w.safetensors")
    backbone = DINOv2(arch, out_indices=(0, 1), init_cfg=init_cfg, **VIT_DIMENSIONS)
    backbone.init_weights()
    images = make_images(2, (56, 56))
    expected = source.forward_intermediates(
        images, indices=[0, 1], norm=True, intermediates_only=True
    )
    torch.testing.assert_close(list(backbone(images)), expected)


@pytest.mark.parametrize("size", [(28, 42), (56, 98), (14, 140)])
def test_dinov2_antialias_matches_timm_at_other_sizes(size):
    source = timm.create_model(
        "vit_small_patch14_dinov2", num_classes=0, dynamic_img_size=True, **VIT_DIMENSIONS
    ).eval()
    torch.nn.init.normal_(source.pos_embed)
    safetensors.torch.save_file(source.state_dict(), "w.safetensors")
    init_cfg = dict(type="Pretrained", checkpoint="w.safetensors")
    backbone = DINOv2(out_indices=(1,), antialias=True, init_cfg=init_cfg, **VIT_DIMENSIONS)
    backbone.init_weights()
    images = make_images(1, size)
    expected = source.forward_intermediates(images, indices=[1], norm=True, intermediates_only=True)
    torch.testing.assert_close(list(backbone(images)), expected)
    backbone.antialias = False
    assert not torch.allclose(backbone(images)[0], expected[0], atol=1e-2)


@pytest.mark.parametrize("antialias", [False, True])
def test_dinov2_checkpoint_overrides_antialias(antialias):
    trained = DINOv2(out_indices=(1,), antialias=antialias, **VIT_DIMENSIONS)
    loaded = DINOv2(out_indices=(1,), antialias=not antialias, **VIT_DIMENSIONS)
    assert not find_state_dict_mismatches(loaded, trained.state_dict())
    loaded.load_state_dict(trained.state_dict())
    images = make_images(1, (28, 42))
    assert torch.equal(loaded(images)[0], trained(images)[0])


def test_dinov2_rounds_the_patch_grid_up():
    backbone = DINOv2(out_indices=(1,), stride=16, **VIT_DIMENSIONS)
    assert backbone(make_images(2, (33, 64)))[0].shape == (2, 24, 3, 4)


def test_dinov2_merge_adapters_preserves_the_output():
    model, images = build_tiny_vit().eval(), make_images(2)
    state_dict, merged = model.backbone.state_dict(), model.backbone.merge_adapters()
    layer = "vit.blocks.1.attn.qkv"
    down, up = (state_dict[f"{layer}.lora_{part}.default.weight"] for part in "AB")
    torch.testing.assert_close(
        merged.state_dict()[f"{layer}.weight"], state_dict[f"{layer}.weight"] + up @ down
    )
    assert not any("lora" in name for name, _ in merged.named_parameters())
    torch.testing.assert_close(merged(images), model.backbone(images), rtol=1e-4, atol=1e-4)
    predictor = SegmentationPredictor(model)
    assert not any("lora" in name for name, _ in predictor.network.named_parameters())


@pytest.mark.parametrize("rank", [0, 4])
def test_dinov2_with_advstyle_trains_only_adapters(rank):
    model = build_tiny_vit(
        **{"model.augmenter": dict(type="AdvStyle"), "model.backbone.rank": rank}
    )
    losses = model.train().loss(make_images(2), make_data_samples(make_labels(2)))
    assert losses["adv_ce"] > losses["clean_ce"]
    model.parse_losses(losses)[0].backward()
    trained = {
        name for name, parameter in model.backbone.named_parameters() if parameter.grad is not None
    }
    assert all("lora" in name for name in trained) and len(trained) == (16 if rank else 0)


def test_dinov2_resumes_and_exports(config):
    options = {**TINY_VIT, **ADAMW_OPTIONS, "model.backbone.antialias": True}
    runner = apis.train(config, work_dir="w", options=options)
    assert sorted(group["initial_lr"] for group in runner.optim_wrapper.optimizer.param_groups) == [
        0.01,
        0.02,
    ]
    resume_options = {**options, "load_from": "w/iter_4.pth"}
    apis.train(config, work_dir="resumed", resume=True, validate=False, options=resume_options)
    intermediate_weights, final_weights = read_weights("w/iter_4.pth"), read_weights("w/iter_8.pth")
    assert_same_weights(final_weights, read_weights("resumed/iter_8.pth"))
    updated_keys = {
        key
        for key in final_weights
        if not torch.equal(intermediate_weights[key], final_weights[key])
    }
    assert updated_keys == {
        key for key in final_weights if "lora" in key or key.startswith("decode_head")
    }

    model = apis.load_model(config, "w/iter_8.pth", device="cpu", options=options)
    if find_spec("onnxruntime") and find_spec("onnxscript"):
        assert apis.export_onnx(model, "model.onnx") < 1e-3
    apis.export_weights(model, "merged.pth")
    assert not any("lora" in key or "base_layer" in key for key in read_weights("merged.pth"))
    for rank in (8, 0):
        overrides = {**options, "model.backbone.rank": rank}
        merged = apis.load_model(config, "merged.pth", device="cpu", options=overrides)
        torch.testing.assert_close(
            merged(make_images(1)), model(make_images(1)), rtol=1e-4, atol=1e-4
        )
    with pytest.raises(InputError, match="lora_A"):  # the adapters are never dropped silently
        apis.load_model(config, "w/iter_8.pth", options=overrides)


def test_dinov2_rejects_invalid_settings(config):
    with pytest.raises(InputError, match="vit_large_patch14_dinov2"):
        DINOv2("vit_l")
    with pytest.raises(InputError, match="from 0 to 1"):
        DINOv2(**VIT_DIMENSIONS)
    with pytest.raises(InputError, match="backbone, decode_head"):
        apis.train(config, options={**ADAMW_OPTIONS, "optim_wrapper.paramwise_cfg": dict(neck=2)})
