import copy
from pathlib import Path

import mmseg
import pytest
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.optim import build_optim_wrapper
from support import build_model, build_tiny_segmentor, make_data_samples, make_images, make_labels
from torch.utils._python_dispatch import TorchDispatchMode

from mmseg_advstyle.core.config import iter_nested_dicts
from mmseg_advstyle.errors import InputError


def record_backbone_inputs(model):
    inputs = []
    model.backbone.register_forward_pre_hook(
        lambda module, arguments: inputs.append((module.training, arguments[0].detach()))
    )
    return inputs


def test_step_takes_the_input_gradient_then_trains_on_both_halves():
    model, images, data_samples = (
        build_tiny_segmentor().train(),
        make_images(3),
        make_data_samples(make_labels(3)),
    )
    augmented, inputs = model.augment_images(images, data_samples), record_backbone_inputs(model)
    losses = model.loss(images, data_samples)
    assert [(training, len(batch)) for training, batch in inputs] == [(False, 3), (True, 6)]
    assert inputs[1][1].is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(inputs[1][1], torch.cat([images, augmented]))
    assert model.parse_losses(losses)[0] == losses["decode.loss_ce"]  # the rest is only logged


def test_step_logs_each_half_and_the_style_distance():
    model, images, labels = (
        build_tiny_segmentor(**{"model.augmenter.gamma": 100.0}).train(),
        make_images(2, (33, 41)),
        make_labels(2, (33, 41)),
    )
    paired_images = torch.cat([images, model.augment_images(images, make_data_samples(labels))])
    losses = model.loss(images, make_data_samples(labels))
    for key, logits in zip(("clean_ce", "adv_ce"), model(paired_images, mode="tensor").split(2)):
        torch.testing.assert_close(
            losses[key], F.cross_entropy(logits, labels[:, ::4, ::4], ignore_index=255)
        )
    statistics = torch.cat([paired_images.mean((2, 3)), paired_images.std((2, 3))], 1)
    clean, augmented = statistics.split(2)
    expected = (clean - augmented).square().mean(1).sqrt().mean()
    torch.testing.assert_close(losses["style_step"], expected, atol=1e-4, rtol=0)


def test_step_replaces_a_fraction_of_the_batch():
    model, images, labels = (
        build_tiny_segmentor(**{"model.share": 0.25}).train(),
        make_images(4),
        make_labels(4),
    )
    expected = torch.cat(
        [images[:3], model.augment_images(images[3:], make_data_samples(labels[3:]))]
    )
    inputs = record_backbone_inputs(model)
    loss = model.loss(images, make_data_samples(labels))["decode.loss_ce"]
    assert [len(batch) for _, batch in inputs] == [1, 4]
    torch.testing.assert_close(
        loss, model.inner.loss(expected, make_data_samples(labels))["decode.loss_ce"]
    )


def test_step_reads_no_device_value():
    class NoSync(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert not any(
                operator_name in str(func)
                for operator_name in ("_local_scalar", "nonzero", "masked_select")
            )
            return func(*args, **(kwargs or {}))

    model, images, data_samples = (
        build_tiny_segmentor().train(),
        make_images(2),
        make_data_samples(make_labels(2)),
    )
    with NoSync():
        model.parse_losses(model.loss(images, data_samples))[0].backward()
    assert model.backbone.conv1.weight.grad is not None


def test_segmentor_delegates_prediction():
    model, images = build_tiny_segmentor().eval(), make_images(2)
    unwrapped = build_tiny_segmentor(**{"model.channels_last": False}).inner.eval()
    inputs = record_backbone_inputs(model)
    torch.testing.assert_close(model(images, mode="tensor"), unwrapped(images, mode="tensor"))
    actual, expected = (
        network(images, make_data_samples(make_labels(2)), mode="predict")[1]
        for network in (model, unwrapped)
    )
    torch.testing.assert_close(actual.seg_logits.data, expected.seg_logits.data)
    assert len(inputs) == 2


def test_segmentor_keeps_the_unwrapped_parameter_names():
    wrapped = build_tiny_segmentor()
    config = Config.fromfile(str(Path(__file__).parents[2] / "configs/demo/baseline.py")).model
    unwrapped = build_model(dict(config, type="EncoderDecoder"))
    unwrapped.load_state_dict(wrapped.state_dict())
    wrapped.load_state_dict(unwrapped.state_dict())
    settings = dict(
        optimizer=dict(type="SGD", lr=1.0),
        paramwise_cfg=dict(custom_keys={"backbone": dict(lr_mult=0.1)}),
    )
    learning_rates = [build_optim_wrapper(m, settings).get_lr()["lr"] for m in (wrapped, unwrapped)]
    assert learning_rates[0] == learning_rates[1] and set(learning_rates[0]) == {0.1, 1.0}


def test_segmentor_copy_trains_independent_weights():
    model = build_tiny_segmentor().train()
    model_copy = copy.deepcopy(model)
    losses = model_copy.loss(make_images(2), make_data_samples(make_labels(2)))
    losses["decode.loss_ce"].backward()
    assert "adv_ce" in losses and all(
        parameter.grad is not None for parameter in model_copy.parameters()
    )
    assert all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("case", ["constant image", "all ignored", "batch of one"])
def test_step_has_finite_gradients_on_degenerate_batches(case):
    image_count = 1 if case == "batch of one" else 2
    images = make_images(image_count) * (case != "constant image")
    labels = (
        torch.full((image_count, 32, 40), 255)
        if case == "all ignored"
        else make_labels(image_count)
    )
    model = build_tiny_segmentor().train()
    total_loss, log_values = model.parse_losses(model.loss(images, make_data_samples(labels)))
    total_loss.backward()
    assert all(
        tensor.isfinite().all()
        for tensor in [*log_values.values(), *(parameter.grad for parameter in model.parameters())]
    )


def test_step_rejects_one_image_without_an_augmenter():
    with pytest.raises(InputError, match="batch_size"):
        build_tiny_segmentor(**{"model.augmenter": None}).train().loss(
            make_images(1), make_data_samples(make_labels(1))
        )


def load_stock_config(name):
    model = Config.fromfile(
        str(Path(mmseg.__file__).parent / f".mim/configs/_base_/models/{name}.py")
    ).model
    model.pretrained = None
    model.data_preprocessor.size = (64, 64)
    if "depth" in model.backbone:  # an eighth of the width
        model.backbone.update(stem_channels=8, base_channels=8)
        for head in iter_nested_dicts([model.decode_head, model.get("auxiliary_head")]):
            if isinstance(width := head.get("in_channels"), (int, list)):
                head["in_channels"] = (
                    width // 8 if isinstance(width, int) else [w // 8 for w in width]
                )
                head["channels"] = 16
    return model


def assert_trains_and_predicts(config, images, labels):
    model = build_model(
        dict(type="DGSegmentor", segmentor=config, augmenter=dict(type="AdvStyle", gamma=30.0))
    )
    model.init_weights()
    optimizer = build_optim_wrapper(model, dict(optimizer=dict(type="SGD", lr=0.01)))
    log_values = model.train().train_step(
        dict(inputs=list(images), data_samples=make_data_samples(labels)), optimizer
    )
    assert log_values["style_step"] > 0 and {"clean_ce", "adv_ce"} <= log_values.keys()
    assert all(value.isfinite() for value in log_values.values())
    (prediction,) = model.eval().test_step(
        dict(inputs=[images[0]], data_samples=make_data_samples(labels[:1]))
    )
    assert prediction.pred_sem_seg.shape == labels.shape[1:]


@pytest.mark.parametrize(
    "name", ["pspnet_r50-d8", "segformer_mit-b0", "upernet_r50", "ocrnet_r50-d8", "danet_r50-d8"]
)
def test_segmentor_wraps_stock_models(name):
    config = load_stock_config(name)
    config.test_cfg = dict(mode="slide", crop_size=(64, 64), stride=(32, 32))
    assert_trains_and_predicts(config, torch.rand(2, 3, 64, 96) * 255, make_labels(2, (64, 96)))


def test_segmentor_builds_data_samples_for_a_stock_head():
    config = dict(type="DGSegmentor", segmentor=load_stock_config("pspnet_r50-d8"))
    model, images, labels = build_model(config).eval(), make_images(2), make_labels(2)
    torch.testing.assert_close(
        model.loss(images, labels.byte()), model.inner.loss(images, make_data_samples(labels))
    )


def test_segmentor_passes_only_tensors_to_a_static_step():
    labels = make_labels(2)
    batch = build_tiny_segmentor().build_batch(make_images(2), make_data_samples(labels))
    assert batch.data_samples is None and torch.equal(batch.targets, labels)


@pytest.mark.filterwarnings("error:For binary segmentation")
def test_segmentor_builds_a_two_class_head_without_a_warning():
    backbone = dict(type="ResNet", depth=18, stem_channels=4, base_channels=4)
    head = dict(type="FCNHead", in_channels=32, channels=4, num_classes=2)
    model = build_model(dict(type="DGSegmentor", backbone=backbone, decode_head=head))
    assert model.out_channels == 2


@pytest.mark.parametrize("channels", [1, 4])
def test_segmentor_supports_other_channel_counts_and_a_binary_head(channels):
    config = load_stock_config("pspnet_r50-d8")
    config.data_preprocessor.update(mean=[120.0], std=[60.0], bgr_to_rgb=False)
    config.backbone.in_channels = channels
    loss = dict(type="CrossEntropyLoss", use_sigmoid=True)
    for head in (config.decode_head, config.auxiliary_head):
        head.update(num_classes=2, out_channels=1, threshold=0.5, loss_decode=loss)
    assert_trains_and_predicts(
        config, make_images(2, (64, 64), channels), make_labels(2, (64, 64), classes=2)
    )
