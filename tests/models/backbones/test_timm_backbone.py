import pytest
import safetensors.torch
import torch
from mmengine.model import revert_sync_batchnorm
from support import TINY_VIT, build_model, make_images, make_labels

from mmseg_advstyle import apis
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.models.backbones.dinov2 import DINOv2
from mmseg_advstyle.models.backbones.timm_backbone import DGTimmBackbone
from mmseg_advstyle.segmentation.fusion import build_inference_network

timm = pytest.importorskip("timm")
pytest.importorskip("peft")
VIT = dict(embed_dim=24, depth=2, num_heads=2)
SWIN = dict(embed_dim=8, depths=(1, 1), num_heads=(1, 1))
CONVNEXT = dict(dims=(8, 8, 8, 8), depths=(1, 1, 1, 1))
PRETRAINED = dict(type="Pretrained", checkpoint="model.safetensors")


def save_timm_model(arch, **settings):
    model = timm.create_model(arch, **settings).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    safetensors.torch.save_file(model.state_dict(), "model.safetensors")
    return model


@pytest.mark.parametrize(
    ("arch", "settings", "size"),
    [
        ("test_resnet", {}, 32),
        ("test_efficientnet", {}, 32),
        ("convnext_atto", CONVNEXT, 32),
        ("swin_tiny_patch4_window7_224", SWIN, 224),
        ("vit_tiny_patch16_224", VIT, 224),
        ("vit_small_patch16_dinov3", VIT, 32),
    ],
)
def test_timm_backbone_matches_the_classifier_and_takes_any_size(arch, settings, size):
    classifier, images = save_timm_model(arch, **settings), make_images(1, (size, size))
    backbone = DGTimmBackbone(arch, out_indices=(0, 1), rank=2, init_cfg=PRETRAINED, **settings)
    backbone.init_weights()
    expected = classifier.forward_intermediates(
        images, indices=[0, 1], norm=arch.startswith("vit"), intermediates_only=True
    )
    torch.testing.assert_close(list(backbone.train()(images)), expected)
    height, width = backbone(make_images(1, (45, 99)))[0].shape[2:]
    assert width / height == pytest.approx(99 / 45, rel=0.1)


def test_timm_backbone_rejects_the_weights_of_a_deeper_network():
    save_timm_model("vit_tiny_patch16_224", **dict(VIT, depth=3))
    backbone = DGTimmBackbone("vit_tiny_patch16_224", out_indices=(1,), init_cfg=PRETRAINED, **VIT)
    with pytest.raises(InputError, match=r"blocks\.2\..*not in the model"):
        backbone.init_weights()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(arch="hf-hub:timm/resnet18"), "no arch"),
        (dict(rank=2, target_modules=["qkv"]), "select no layer"),
        (dict(adapter_init="svd"), "adapter_init"),
        (dict(out_indices=(7,)), "from 0 to 4"),
    ],
)
def test_timm_backbone_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        DGTimmBackbone(**dict(arch="test_resnet", out_indices=(1,)) | settings)


@pytest.mark.parametrize("arch", ["vit_small_patch16_dinov3", "vit_small_patch16_dinov3_qkvb"])
def test_timm_backbone_trains_only_the_selected_adapters(arch):
    backbone = DGTimmBackbone(arch, out_indices=(1,), rank=2, first_block=1, **VIT)
    backbone(make_images(1))[0].sin().sum().backward()
    trained = {name: w for name, w in backbone.named_parameters() if w.requires_grad}
    assert len(trained) == 2 * 4 and all(".blocks.1." in name for name in trained)
    assert all(weight.grad is not None for weight in trained.values())


def test_soma_moves_the_smallest_singular_components_into_the_adapters():
    dimensions = dict(embed_dim=24, depth=2, img_size=28)
    source = save_timm_model("vit_small_patch14_dinov2", **dimensions)
    backbone = DINOv2(
        out_indices=(1,),
        rank=3,
        first_block=1,
        adapter_init="soma",
        init_cfg=PRETRAINED,
        **dimensions,
    )
    backbone.init_weights()
    assert not hasattr(backbone.vit.blocks[0].mlp.fc1, "base_layer")
    layer, weight = backbone.vit.blocks[1].mlp.fc1, source.blocks[1].mlp.fc1.weight
    up, down = layer.lora_B.default.weight, layer.lora_A.default.weight
    values = torch.linalg.svdvals(weight)
    for factor in (up, down):
        torch.testing.assert_close(torch.linalg.svdvals(factor), values[-3:].sqrt())
    torch.testing.assert_close(torch.linalg.svdvals(layer.base_layer.weight)[:-3], values[:-3])
    torch.testing.assert_close(backbone.merge_adapters().vit.blocks[1].mlp.fc1.weight, weight)


def test_soma_keeps_the_output_of_a_convolutional_network():
    classifier, images = save_timm_model("test_resnet"), make_images(1)
    backbone = DGTimmBackbone(
        "test_resnet", out_indices=(4,), rank=64, adapter_init="soma", init_cfg=PRETRAINED
    )
    backbone.init_weights()
    torch.testing.assert_close(backbone.eval()(images)[0], classifier.forward_features(images))


def test_timm_backbone_synchronizes_only_for_training_on_several_ranks(monkeypatch):
    monkeypatch.setattr("mmseg_advstyle.models.backbones.timm_backbone.get_world_size", lambda: 2)
    backbone = DGTimmBackbone("test_efficientnet", out_indices=(1,), norm_cfg=dict(type="SyncBN"))
    images, weights = make_images(1), list(map(id, backbone.parameters()))
    expected = backbone.eval()(images)
    torch.testing.assert_close(revert_sync_batchnorm(backbone)(images), expected)
    backbone.init_weights()
    assert isinstance(backbone.timm_model.bn1, torch.nn.SyncBatchNorm)
    assert list(map(id, backbone.parameters())) == weights
    torch.testing.assert_close(backbone.eval()(images), expected)


def test_edge_network_is_small_trains_every_weight_and_fuses_exactly():
    model, images = build_model("small/edge.py"), make_images(2, (64, 70))
    assert sum(weight.numel() for weight in model.parameters()) < 2e6
    model.loss(images, make_labels(2, (64, 70)))["decode.loss_ce"].backward()
    assert all(weight.grad is not None for weight in model.parameters())
    with torch.no_grad():
        expected = model.eval()(images)
        torch.testing.assert_close(build_inference_network(model)(images), expected)
    assert expected.shape == (2, 19, 16, 18)


def test_soma_config_anneals_the_weight_decay_and_saves_the_average(config):
    soma = apis.load_config("small/soma.py", {"custom_hooks.0.begin_iter": 1})
    options = {key: soma[key] for key in ("param_scheduler", "custom_hooks")}
    options |= {"optim_wrapper": dict(soma.optim_wrapper, _delete_=True), **TINY_VIT}
    options["model.backbone"] = dict(TINY_VIT["model.backbone"], adapter_init="soma")
    options |= {"model.auxiliary_head": None, "train_cfg.max_iters": 3}
    runner = apis.train(config, work_dir="run", validate=False, options=options)
    weight_decay = runner.optim_wrapper.optimizer.param_groups[0]["weight_decay"]
    assert weight_decay == pytest.approx(0.05 / 4, rel=0.01)  # two thirds along the cosine
    model = apis.load_model(config, "run/iter_3.pth", options=options, device="cpu")
    key = "backbone.vit.blocks.1.mlp.fc1.lora_B.default.weight"
    average, last = model.get_parameter(key), runner.model.get_parameter(key).cpu()
    assert 0 < (average - last).abs().max() < 0.01 * last.abs().max()
