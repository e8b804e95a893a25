"""The optimized training step against its reference forms."""

import torch
from support import ISW, build_tiny_segmentor, make_data_samples, make_images, make_labels

from mmseg_advstyle.benchmark import ReferenceAdvStyle


def get_gradients(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def test_training_step_matches_the_papers_pseudocode():
    """At the reference batch, with equal numbers of labeled pixels and without the clamp."""
    auxiliary_head = dict(
        type="DeepSupervisionHead", in_channels=32, in_index=2, channels=8, num_classes=6
    )
    overrides = {
        "model.auxiliary_head": dict(auxiliary_head, dropout_ratio=0, _delete_=True),
        "model.augmenter.clamp": False,
    }
    optimized = build_tiny_segmentor(**overrides).double().train()
    reference = build_tiny_segmentor(
        **overrides,
        **{"model.segmentor": ReferenceAdvStyle, "model.channels_last": False},
        **{"model.decode_head.fuse_upsampling": False},
    ).inner.double()
    reference.load_state_dict(optimized.state_dict())
    labels = make_labels(4, (64, 48))
    labels[labels == 255], labels[:, :5] = 0, 255
    losses = [
        model.loss(make_images(4, (64, 48)).double(), make_data_samples(labels))
        for model in (optimized, reference)
    ]
    for model, loss in zip((optimized, reference), losses):
        optimized.parse_losses(loss)[0].backward()
        assert model.backbone.conv1.weight.grad.abs().max() > 0
    torch.testing.assert_close({key: losses[0][key] for key in losses[1]}, losses[1])
    torch.testing.assert_close(get_gradients(optimized), get_gradients(reference))


def test_training_step_in_bf16_has_close_fp32_losses():
    losses = [
        build_tiny_segmentor(**{"model.precision": precision})
        .train()
        .loss(make_images(4), make_data_samples(make_labels(4)))
        for precision in ("fp32", "bf16")
    ]
    assert {value.dtype for value in losses[1].values()} == {torch.float32}
    assert losses[0]["decode.loss_ce"] != losses[1]["decode.loss_ce"]
    torch.testing.assert_close(
        losses[1]["decode.loss_ce"], losses[0]["decode.loss_ce"], rtol=0.02, atol=0
    )


def test_training_step_compiles_to_two_graphs_with_the_eager_gradients():
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    eager = build_tiny_segmentor(**ISW).train()
    compiled = build_tiny_segmentor(
        **ISW, **{"model.compiled": dict(backend=record_graph, fullgraph=True)}
    ).train()
    eager.regularizers[0].fit_masks(
        [[torch.rand(mask.shape) for mask in eager.regularizers[0].masks]]
    )
    compiled.load_state_dict(eager.state_dict())
    for step in range(3):
        losses = [
            model.loss(make_images(2) + step / 10, make_data_samples(make_labels(2)))
            for model in (eager, compiled)
        ]
        torch.testing.assert_close(*losses)
    for model, loss_dict in zip((eager, compiled), losses):
        model.parse_losses(loss_dict)[0].backward()
    for expected, actual in zip(eager.parameters(), compiled.parameters()):
        torch.testing.assert_close(actual.grad, expected.grad, rtol=1e-3, atol=1e-4)
    assert len(graphs) == 2  # the input-gradient pass and the training pass
