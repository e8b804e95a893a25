import numpy as np
import pytest

from mmseg_advstyle.segmentation.weight_rounding import round_convolution_weights, round_weight


def test_round_weight_keeps_the_grid_and_the_sums():
    weight = np.random.default_rng(0).normal(size=(5, 30, 3, 3))
    steps = np.abs(weight).max((1, 2, 3), keepdims=True) / 64
    levels = round_weight(weight, 64) / steps
    np.testing.assert_allclose(levels, levels.round(), atol=1e-9)
    np.testing.assert_allclose(np.abs(levels).max((1, 2, 3)), 64)
    errors = levels - weight / steps
    for axes, limit in (((), 1), ((2, 3), 1), ((1, 2, 3), 0.5)):
        assert np.abs(errors.sum(axes)).max() < limit
    assert not round_weight(np.zeros((2, 1, 3, 3)), 64).any()


@pytest.mark.parametrize("group_count", [1, 2, 4])
def test_round_convolution_weights_keeps_the_output_for_the_mean_input(group_count):
    onnxruntime, onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("onnx")
    graph = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 18]> graph (float[1,4,3,3] x) => (float[1,8,1,1] y)'
        f"{{ y = Conv<group={group_count}>(x, weight, bias) }}"
    )
    rng = np.random.default_rng(0)
    for name, shape in dict(weight=(8, 4 // group_count, 3, 3), bias=8).items():
        graph.graph.initializer.append(onnx.numpy_helper.from_array(rng.random(shape, "f"), name))
    image = np.tile(rng.random((1, 4, 1, 1), "f"), (3, 3))

    def predict():
        return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, dict(x=image))[0]

    expected = predict()
    round_convolution_weights(graph, [dict(x=image / 2), dict(x=image * 1.5)], 2)
    assert len(np.unique(onnx.numpy_helper.to_array(graph.graph.initializer[0])[0])) <= 3
    np.testing.assert_allclose(predict(), expected, atol=1e-5)
