import pytest
import torch
import torch.nn.functional as F
from support import build_model, make_data_samples, make_images, make_labels
from torch import nn

from mmseg_advstyle import apis
from mmseg_advstyle.engine.optimizers import ModuleLROptimWrapperConstructor
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.models.backbones.external import ExternalNetwork, SMPNetwork
from mmseg_advstyle.models.backbones.huggingface import HuggingFaceNetwork

SEGFORMER = dict(
    model_type="segformer",
    depths=[1, 1, 1, 2],
    hidden_sizes=[8, 8, 8, 8],
    num_attention_heads=[1, 2, 2, 4],
    decoder_hidden_size=8,
)
SWIN = dict(embed_dim=8, depths=[1, 1, 1, 1], num_heads=[1, 1, 1, 1])
MASK2FORMER = dict(
    backbone_config=SWIN,
    **dict(feature_size=32, mask_feature_size=32, hidden_dim=32, num_attention_heads=2),
    **dict(encoder_feedforward_dim=8, dim_feedforward=8, encoder_layers=1, decoder_layers=2),
    **dict(num_queries=8, train_num_points=64),
)
TINY_BACKBONES = {
    "smp_unet_r50": dict(encoder_name="tu-test_resnet", decoder_channels=(8,) * 5),
    "hf_segformer_b0": dict(architecture=SEGFORMER),
    "hf_mask2former_swin_t": dict(architecture=MASK2FORMER),
    "segformer_b0": dict(num_layers=[1, 1, 1, 1]),
}
SIZE = (65, 70)


def load_tiny_config(name, **backbone):
    pytest.importorskip("segmentation_models_pytorch" if "smp" in name else "transformers")
    backbone = {**TINY_BACKBONES[name], "init_cfg": None, **backbone}
    options = {"model.backbone": backbone, "model.test_cfg.mode": "whole"}
    return apis.load_config(f"networks/{name}_gtav.py", options)


def build_convolution(class_count, value=None):
    layer = nn.Conv2d(3, class_count, 3, stride=2, padding=1)
    if value is not None:
        nn.init.constant_(layer.weight, value)
    return layer


@pytest.mark.parametrize("name", TINY_BACKBONES)
def test_network_config_trains_every_weight_and_predicts(name):
    cfg = load_tiny_config(name)
    model, images, labels = build_model(cfg.model), make_images(2, SIZE), make_labels(2, SIZE)
    model.init_weights()
    _, log_values = parsed = model.parse_losses(model.loss(images, labels))
    parsed[0].backward()
    assert log_values["style_step"] > 0 and log_values["adv_ce"].isfinite()
    unused_names = [name for name, weight in model.named_parameters() if weight.grad is None]
    assert all("swin.layernorm" in name for name in unused_names)
    assert bool(unused_names) == cfg.get("find_unused_parameters", False)

    factors = cfg.optim_wrapper.pop("paramwise_cfg")
    del cfg.optim_wrapper["constructor"]
    groups = ModuleLROptimWrapperConstructor(cfg.optim_wrapper, factors)(
        model
    ).optimizer.param_groups
    assert [group["lr"] / cfg.optim_wrapper.optimizer.lr for group in groups] == pytest.approx(
        [0.1, 1]
    )

    samples = model.eval().build_predictor()(images, make_data_samples(labels))
    expected = F.interpolate(model.compute_logits(images), SIZE, mode="bilinear").argmax(1)
    assert (samples[1].pred_sem_seg.data == expected[1]).float().mean() > 0.999


def test_external_network_trains_and_loads_without_its_initial_weights(config, quick_config_text):
    backbone = dict(type="ExternalNetwork", factory=f"{__name__}.build_convolution", class_count=6)
    options = {
        "model.backbone": dict(backbone, init_cfg=dict(type="Factory", value=0.25), _delete_=True),
        "model.decode_head": dict(type="LogitsHead", num_classes=6, _delete_=True),
        "model.auxiliary_head": None,
        "train_cfg.max_iters": 1,
    }
    runner = apis.train(config, work_dir="run", validate=False, options=options)
    weight = runner.model.backbone.network.weight
    assert 0 < (weight - 0.25).abs().max() < 0.2
    options["model.backbone"]["init_cfg"] = dict(type="Factory", unknown_argument=1)
    model = apis.load_model(config, "run/iter_1.pth", options=options, device="cpu")
    assert torch.equal(model.backbone.network.weight, weight.cpu())


def test_external_network_takes_the_dict_of_torchvision():
    backbone = ExternalNetwork(
        "torchvision.models.segmentation.lraspp_mobilenet_v3_large",
        weights_backbone=None,
        num_classes=4,
        size_divisor=16,
    )
    assert backbone.eval()(make_images(1))[0].shape == (1, 4, 32, 48)


def test_external_network_rejects_an_unknown_factory():
    with pytest.raises(InputError, match=r"factory='torch\.nn\.Unet'"):
        ExternalNetwork("torch.nn.Unet")


def test_smp_network_takes_any_size_and_rejects_a_download():
    pytest.importorskip("segmentation_models_pytorch")
    backbone = SMPNetwork("fpn", encoder_name="tu-test_resnet", classes=2).eval()
    assert backbone(make_images(1))[0].shape == (1, 2, 32, 64)
    with pytest.raises(InputError, match="Move it to init_cfg"):
        SMPNetwork("fpn", encoder_weights="imagenet")


def test_retrospection_needs_the_encoder_of_a_complete_network():
    model = load_tiny_config("smp_unet_r50").model
    with pytest.raises(InputError, match="Name its encoder"):
        build_model(dict(model, regularizers=[dict(type="Retrospection")]))
    retrospection = dict(type="Retrospection", layer="backbone.network.encoder", classes=None)
    model = build_model(dict(model, regularizers=[retrospection, dict(type="StyleConsistency")]))
    losses = model.loss(make_images(2), make_labels(2))
    assert losses["loss_retrospection"] > 0 and losses["loss_consistency"] > 0


def test_logits_head_rejects_another_class_count():
    model = build_model(load_tiny_config("hf_segformer_b0", num_labels=5).model)
    with pytest.raises(InputError, match=r"returns 5 channels.*expects 19"):
        model(make_images(1, SIZE))


def test_huggingface_network_takes_its_architecture_and_weights_from_a_directory():
    pytest.importorskip("transformers")
    source = HuggingFaceNetwork(3, architecture=SEGFORMER).network
    source.save_pretrained("saved")
    init_cfg = dict(type="Pretrained", checkpoint="saved")
    cfg = load_tiny_config("hf_segformer_b0", architecture=None, init_cfg=init_cfg)
    assert cfg.model.backbone.architecture.num_attention_heads == [1, 2, 2, 4]
    model = build_model(cfg.model)
    model.init_weights()
    network = model.backbone.network
    torch.testing.assert_close(network.segformer.state_dict(), source.segformer.state_dict())
    assert network.decode_head.classifier.out_channels == 19

    for change in (dict(decoder_hidden_size=12), dict(depths=[1, 1, 1, 1])):
        with pytest.raises(InputError, match=r"do not match model\.backbone\.architecture"):
            HuggingFaceNetwork(3, architecture=SEGFORMER | change, init_cfg=init_cfg).init_weights()


def test_mask2former_loads_a_classifier_into_its_backbone():
    transformers = pytest.importorskip("transformers")
    source = transformers.SwinForImageClassification(transformers.SwinConfig(**SWIN))
    source.save_pretrained("saved")
    init_cfg = dict(type="Pretrained", checkpoint="saved")
    model = build_model(load_tiny_config("hf_mask2former_swin_t", init_cfg=init_cfg).model)
    model.init_weights()
    weights = [weight for weight in model.parameters() if weight.dim() > 1]
    for expected in (weight for weight in source.swin.parameters() if weight.dim() > 1):
        assert any(torch.equal(weight, expected) for weight in weights)


def test_mask_head_objective_is_each_image_negative_log_likelihood():
    model = build_model(load_tiny_config("hf_mask2former_swin_t").model).eval()
    network = model.backbone.network
    nn.init.normal_(network.class_predictor.weight)
    images, labels = make_images(2, (64, 64)), make_labels(2, (16, 16))
    expected = []
    for image, label in zip(images, labels):
        output = network(image[None])
        classes = output.class_queries_logits[0].softmax(1)[:, :-1, None, None]
        scores = (classes * output.masks_queries_logits[0, :, None].sigmoid()).sum(0)
        expected.append(
            F.nll_loss((scores / scores.sum(0)).log()[None], label[None], ignore_index=255)
        )
    actual = model.compute_per_image_losses(images, labels)
    torch.testing.assert_close(actual, torch.stack(expected), rtol=1e-2, atol=0)


def test_mask_head_trains_with_the_set_loss_of_transformers():
    model, images = build_model(load_tiny_config("hf_mask2former_swin_t").model), make_images(2)
    labels = torch.full((2, 32, 40), 255)
    labels[0, :10], labels[0, 20:] = 7, 2
    masks = [torch.stack([labels[0] == 2, labels[0] == 7]).float(), torch.zeros(0, 32, 40)]
    classes = [torch.tensor([2, 7]), torch.zeros(0, dtype=torch.long)]
    torch.manual_seed(1)
    expected = model.backbone.network(images, masks, classes).loss
    torch.manual_seed(1)
    losses = model.inner.loss(images, labels)
    assert losses.keys() == {f"decode.loss_{name}" for name in ("cross_entropy", "mask", "dice")}
    torch.testing.assert_close(sum(losses.values()), expected)
    assert sum(model.inner.loss(images[1:], labels[1:]).values()).isfinite()
