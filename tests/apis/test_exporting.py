import json
import re
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS
from PIL import Image
from support import (
    ISW,
    build_model,
    build_tiny_segmentor,
    make_random_image,
    read_report_json,
    read_weights,
)

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.apis.exporting import export_model
from mmseg_advstyle.data.video import Frame, open_video_writer
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.models.norms.iter_norm import IterNorm
from mmseg_advstyle.models.norms.switchable_whitening import SwitchableWhitening
from mmseg_advstyle.segmentation import export, onnx_model
from mmseg_advstyle.segmentation.export_samples import read_sample_images

needs_onnx = pytest.mark.skipif(
    not (find_spec("onnxruntime") and find_spec("onnxscript")),
    reason="needs onnxruntime, which has no build for Python 3.15, and onnxscript",
)
# The exporter's time grows with the layer count.
SHALLOW_NETWORK = {
    "model.auxiliary_head": None,
    "model.backbone": dict(_delete_=True, type="ConvBackbone"),
    "model.decode_head": dict(
        _delete_=True,
        type="FCNHead",
        in_channels=4,
        channels=4,
        num_convs=0,
        concat_input=False,
        num_classes=6,
    ),
}


@MODELS.register_module(force=True)
class ConvBackbone(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 4, 5, stride=2, padding=2)

    def forward(self, images):
        return (super().forward(images),)


def load_random_model(config, options):
    torch.save(build_model(config, **options).state_dict(), "trained.pth")
    return apis.load_model(config, "trained.pth", device="cpu", options=options)


def assert_onnx_matches_model(path, model):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    assert [value.shape for value in (*session.get_inputs(), *session.get_outputs())] == [
        ["batch", 3, "height", "width"],
        ["batch", model.num_classes, "height", "width"],
        ["batch", "height", "width"],
    ]
    for bgr in (
        make_random_image(75, 130),
        make_random_image(30, 31),
    ):  # the deepest map of the second is one pixel
        rgb = bgr[..., ::-1].transpose(2, 0, 1)[None].astype("f")
        logits, classes = session.run(None, {"image": rgb})
        batch = model.data_preprocessor({"inputs": [torch.from_numpy(bgr).permute(2, 0, 1)]})
        expected = model(batch["inputs"], mode="predict")[0].seg_logits.data
        torch.testing.assert_close(torch.from_numpy(logits[0]), expected, atol=1e-3, rtol=1e-3)
        assert (classes[0] != expected.argmax(0).numpy()).mean() < 2e-3
    return session


@needs_onnx
def test_export_onnx_supports_every_style_norm(config):
    # One layer of each kind in one network, since each export takes seconds.
    model = load_random_model(config, {"model.backbone.style_norm": dict(type="InstanceNorm")})
    for stage, layer in (
        (model.backbone.layer1, SwitchableWhitening(8, group_size=4, momentum=1.0)),
        (model.backbone.layer2, IterNorm(16, group_size=4, momentum=1.0)),
    ):
        layer(torch.rand(2, len(layer.weight), 5, 5))  # sets the running statistics
        stage[-1].style_norm = layer.eval()
    assert apis.export_onnx(model, "model.onnx") < 1e-4
    assert_onnx_matches_model("model.onnx", model)


@pytest.fixture(scope="module")
def exported_path(run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    assert main(["export", str(run / "iter_8.pth"), "--out", str(directory)]) == 0
    return directory / "model.onnx"


@pytest.fixture
def model(config, run):
    return apis.load_model(config, run / "iter_8.pth", device="cpu")


@pytest.fixture
def reuse_graph(exported_path, monkeypatch):
    """Skip the exporter, which takes seconds."""
    import onnx

    monkeypatch.setattr(export, "_export_graph", lambda *_, **__: onnx.load(exported_path))


def assert_same_predictions(onnx_path, model, images):
    actual, expected = (
        apis.Segmenter(item).predict_probabilities(images)
        for item in (apis.load_model(onnx_path), model)
    )
    for arrays in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*arrays, atol=1e-4)


@needs_onnx
def test_export_command_writes_a_checked_graph_without_local_paths(exported_path, model, config):
    session = assert_onnx_matches_model(exported_path, model)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(model.dataset_meta["classes"])
    for path in ("mmseg_advstyle/models", str(config.parent)):
        assert path.encode() not in exported_path.read_bytes()


@needs_onnx
def test_infer_command_runs_an_onnx_file_with_or_without_a_config(exported_path, model, config):
    images = config.parent / "night/images"
    assert_same_predictions(exported_path, model, sorted(images.iterdir()))
    expected = apis.Segmenter(model)(images / "00001.png")
    for prefix in ([], [str(config)]):
        assert main(["infer", *prefix, str(exported_path), str(images), "--out", "out"]) == 0
        assert (np.array(Image.open("out/masks/00001.png")) == expected).mean() > 0.999
    assert json.loads(Path("out/masks/classes.json").read_text())["classes"][4] == "sky"
    with pytest.raises(InputError, match="is an export"):
        apis.export_weights(apis.load_model(exported_path), "weights.pth")


@needs_onnx
def test_load_model_reads_each_version_of_the_onnx_metadata(exported_path, model):
    import onnx

    graph = onnx.load(exported_path)
    metadata = {key: json.dumps(value) for key, value in model.dataset_meta.items()}
    onnx.helper.set_model_props(graph, metadata)
    onnx.save(graph, "version_1.onnx")
    assert_same_predictions("version_1.onnx", model, [make_random_image(40, 50)])
    for properties, expected in (
        ({}, "did not write"),
        (metadata | {"format_version": "99"}, "newer"),
    ):
        onnx.helper.set_model_props(graph, properties)
        onnx.save(graph, "other.onnx")
        with pytest.raises(InputError, match=expected):
            apis.load_model("other.onnx")


@needs_onnx
@pytest.mark.parametrize(("precision", "weight_type"), [("fp16", "FLOAT16"), ("int8", "INT8")])
def test_export_command_converts_the_weights_and_reports_the_agreement(
    run, model, config, reuse_graph, capsys, precision, weight_type
):
    import onnx

    images = config.parent / "night/images"
    command = f"export {run}/iter_8.pth --out e --precision {precision} --samples {images}"
    assert main([*command.split(), "--min-agreement", "0.3"]) == 0
    onnx.checker.check_model("e/model.onnx")
    weights = [
        item for item in onnx.load("e/model.onnx").graph.initializer if item.dims[2:] == [3, 3]
    ]
    assert {onnx.TensorProto.DataType.Name(item.data_type) for item in weights} == {weight_type}
    paths = sorted(images.iterdir())[slice(1, None, 2) if precision == "int8" else slice(None)]
    masks = [apis.Segmenter(item)(paths) for item in (apis.load_model("e/model.onnx"), model)]
    printed = float(re.search(r"([\d.]+)% of the pixels", capsys.readouterr().out)[1])
    assert printed == pytest.approx(100 * np.equal(*masks).mean(), abs=0.1) and printed > 90


@needs_onnx
def test_export_model_refuses_a_disagreeing_graph_and_keeps_the_earlier_one(
    model, reuse_graph, monkeypatch
):
    def reverse_classes(graph, _):
        next(node for node in graph.graph.node if node.op_type == "ArgMax").op_type = "ArgMin"
        return graph

    export_model(model, "e")
    earlier = {path: path.read_bytes() for path in Path("e").rglob("*") if path.is_file()}
    monkeypatch.setattr(export, "convert_to_int8", reverse_classes)
    for directory in ("e", "new"):
        with pytest.raises(InputError, match=r"int8 model was not written.* is 0\.000"):
            export_model(model, directory, precision="int8")
    assert {path: path.read_bytes() for path in Path("e").rglob("*") if path.is_file()} == earlier
    assert not Path("new").exists()


@needs_onnx
def test_export_model_needs_real_images_only_below_fp32(model, reuse_graph):
    apis.export_weights(model, "weights.pth")
    model = apis.load_model("weights.pth", device="cpu")
    assert export_model(model, "e").pixel_agreement is None
    with pytest.raises(InputError, match="--samples PATH"):
        export_model(model, "e", precision="int8")


@needs_onnx
def test_export_onnx_slides_and_pads_at_any_size(config):
    options = {
        **SHALLOW_NETWORK,
        "model.test_cfg": dict(mode="slide", crop_size=(32, 48), stride=(20, 16)),
        "model.data_preprocessor.test_cfg": dict(size_divisor=8),
    }
    model = load_random_model(config, options)
    apis.export_onnx(model, "model.onnx")
    images = [make_random_image(*size) for size in ((75, 130), (20, 70), (32, 48))]
    assert_same_predictions("model.onnx", model, images)


@needs_onnx
def test_export_onnx_with_a_fixed_size_takes_stored_16_bit_values(config):
    import onnxruntime

    reader = dict(type="LoadImageFromFile", color_type="bands")
    reader["value_range"] = [(0, 4095), (100, 3000), (0, 2000)]
    options = {"test_dataloader.dataset.pipeline": [reader, dict(type="PackSegInputs")]}
    model = load_random_model(config, SHALLOW_NETWORK | options)
    apis.export_onnx(model, "model.onnx", size=(48, 32))
    rgb = np.random.default_rng(0).integers(100, 2000, (32, 48, 3), np.uint16)
    session = onnxruntime.InferenceSession("model.onnx")
    assert session.get_inputs()[0].shape == [1, 3, 32, 48]
    logits, _ = session.run(None, {"image": rgb.transpose(2, 0, 1)[None].astype("f")})
    expected = apis.Segmenter(model, channel_order="RGB").predict_probabilities(rgb)
    np.testing.assert_allclose(torch.from_numpy(logits[0]).softmax(0), expected, atol=1e-4)
    assert_same_predictions("model.onnx", model, [rgb])
    assert apis.Segmenter(apis.load_model("model.onnx"))(rgb[:21]).shape == (21, 48)


def test_read_sample_images_spreads_over_a_whole_video(config):
    pytest.importorskip("av")
    with open_video_writer("clip.mp4") as write_frame:
        for index in range(25):
            write_frame(Frame(np.full((16, 16, 3), 10 * index, np.uint8), index, 1))
    images = read_sample_images(apis.load_config(config), ["clip.mp4"], None, 4)
    assert [round(image.float().mean().item() / 10) for image in images] == [0, 8, 16, 24]


def test_export_weights_load_into_the_stock_segmentor(config):
    torch.save(build_tiny_segmentor(**ISW).state_dict(), "trained.pth")
    apis.export_weights(apis.load_model(config, "trained.pth", options=ISW), "weights.pth")
    settings = apis.load_config(config, ISW).model
    stock_settings = {
        key: value
        for key, value in settings.items()
        if key not in ("augmenter", "regularizers", "precision")
    }
    build_model(dict(stock_settings, type="EncoderDecoder")).load_state_dict(
        read_weights("weights.pth")
    )


def test_export_weights_preserves_the_scores(config, run):
    assert main(["export", str(config), str(run / "iter_8.pth"), "--out", "e", "--no-onnx"]) == 0
    assert torch.load("e/weights.pth", weights_only=True).keys() == {"state_dict", "meta"}
    assert apis.test(config, "e/weights.pth", work_dir="w") == read_report_json(run)["scores"]
    assert read_report_json("w")["seed"] == 304


def test_export_keeps_inputs_user_files_and_earlier_results(config, run):
    shutil.copy(run / "iter_8.pth", "weights.pth")
    model = apis.load_model(config, "weights.pth")
    with pytest.raises(InputError, match="overlaps the input"):
        apis.export_weights(model, "weights.pth")
    assert Path("weights.pth").read_bytes() == (run / "iter_8.pth").read_bytes()

    command = ["export", str(config), "weights.pth", "--out", "e", "--no-onnx"]
    assert main(command) == main(command) == 0
    assert len(list(Path("e/previous").glob("*/weights.pth"))) == 1
    Path("e/model.onnx").write_text("user content")
    assert main(command) == 1
    assert Path("e/model.onnx").read_text() == "user content"


@pytest.mark.parametrize(
    ("version", "expected"),
    [((3, 14), "pip install onnx onnxruntime onnxscript"), ((3, 15), "no build for Python 3.15")],
)
def test_export_onnx_names_missing_packages(config, run, monkeypatch, version, expected):
    model = apis.load_model(config, run / "iter_8.pth")
    with monkeypatch.context() as patch, pytest.raises(InputError, match=expected):
        patch.setattr(onnx_model, "find_spec", lambda name: None)
        patch.setattr(sys, "version_info", version)
        apis.export_onnx(model, "model.onnx")
