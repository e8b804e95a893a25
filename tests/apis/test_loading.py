import shutil
import sys
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from support import ROOT, make_images

from advstyle_cli import build_parser
from mmseg_advstyle import apis
from mmseg_advstyle.core.config_text import format_config, parse_literal_config
from mmseg_advstyle.engine.stored_config import read_stored_config
from mmseg_advstyle.errors import InputError

FIXTURES = ROOT / "tests/fixtures"
MARKER_MODULE = "from pathlib import Path\nPath('executed').touch()\n"


@pytest.fixture(scope="module")
def checkpoint(run):
    return torch.load(run / "iter_8.pth", weights_only=False)


@pytest.fixture
def load_edited(checkpoint, monkeypatch):
    """Load the checkpoint alone, with options in its stored config and text appended to it."""
    Path("marker.py").write_text(MARKER_MODULE)
    monkeypatch.syspath_prepend(Path.cwd())

    def load(options=None, suffix=""):
        cfg = Config(parse_literal_config(checkpoint["meta"]["cfg"]))
        cfg.merge_from_dict(options or {})
        meta = dict(cfg=format_config(cfg.to_dict()) + suffix)
        torch.save(dict(state_dict=checkpoint["state_dict"], meta=meta), "edited.pth")
        return apis.load_model("edited.pth", device="cpu")

    yield load
    assert not Path("executed").exists() and "marker" not in sys.modules


def test_load_model_needs_no_config_for_a_checkpoint_or_its_export(config, run):
    options = {"test_dataloader.dataset.pipeline.0.alpha": "black"}
    expected = apis.load_model(config, run / "iter_8.pth", device="cpu", options=options)
    apis.export_weights(expected, "weights.pth")
    for path in (run / "iter_8.pth", "weights.pth"):
        model = apis.load_model(path, device="cpu")
        assert torch.equal(model(make_images(1)), expected(make_images(1)))
        assert model.dataset_meta == expected.dataset_meta
    assert apis.Segmenter(model).pipeline.image_reader.alpha == "black"
    assert str(config.parent) not in model.checkpoint_meta["cfg"]


@pytest.mark.parametrize("run", ["segmentation", "classification", "dinov2"])
def test_load_model_needs_no_config_for_format_version_1(run):
    model = apis.load_model(FIXTURES / f"format_v1/{run}/iter_4.pth", device="cpu")
    expected = torch.load(FIXTURES / f"format_v1/{run}/expected.pth", weights_only=True)
    with torch.no_grad():
        logits = model(expected["inputs"].float())
    torch.testing.assert_close(logits, expected["logits"], rtol=1e-4, atol=1e-6)


def test_load_model_asks_for_the_config_of_a_file_without_one():
    shutil.copy(FIXTURES / "format_v3/run/weights.pth", "old.pth")
    with pytest.raises(InputError, match=r"Cannot load old\.pth alone: it stores no config"):
        apis.load_model("old.pth")


def test_load_model_ignores_stored_code_and_training_files(load_edited):
    options = {
        "custom_imports.imports": ["marker"],
        "model.augmenter.type": "marker.Augmenter",
        "model.backbone.init_cfg": dict(
            _delete_=True, type="Pretrained", checkpoint="hf://missing"
        ),
        "model.decode_head.loss_decode": dict(type="CrossEntropyLoss", class_weight="missing.pkl"),
        "train_dataloader.dataset.type": "marker",
    }
    model = load_edited(options, "import marker\nseed = __import__('marker')\n")
    assert model.augmenter is None
    assert "train_dataloader" not in model.cfg and "test_dataloader" in model.cfg


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("default_scope", "marker"),
        ("model.type", "marker"),
        ("model.segmentor", "marker.Segmentor"),
        ("model.backbone._scope_", "marker"),
        ("model.backbone.norm_cfg.type", "marker"),
        ("model.backbone.type", "VPD"),
        ("model.backbone.type", "ExternalNetwork"),
        ("model.backbone.architecture.backbone", "organization/repository"),
        ("model.backbone.type", "mmpretrain.HuggingFaceClassifier"),
        ("model.backbone.model_name", "hf-hub:timm/resnet18"),
        ("test_dataloader.dataset.pipeline.1.type", "marker.Transform"),
    ],
)
def test_load_model_refuses_an_untrusted_stored_name(load_edited, key, value):
    with pytest.raises(InputError, match=f"alone: its config .* '{value}'.* Give the config"):
        load_edited({key: value})


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [("a = " + "[" * 40 + "]" * 40, "nested"), (" " * 2**22, "exceeds"), ("a = (", "not valid")],
    ids=["deep", "long", "syntax"],
)
def test_load_model_refuses_an_invalid_stored_config(load_edited, suffix, expected):
    with pytest.raises(InputError, match=expected):
        load_edited(suffix=suffix)


def test_read_stored_config_accepts_every_shipped_network():
    paths = [
        *(ROOT / "configs/_base_/models").glob("*.py"),
        *(ROOT / "configs/classification").glob("digits_*.py"),
    ]
    for path in paths:
        cfg = Config.fromfile(path, import_custom_modules=False)
        if "ExternalNetwork" not in cfg.text:
            assert read_stored_config(format_config(cfg.to_dict()), path).model


def test_parse_literal_config_inverts_format_config():
    settings = dict(a=[-1, (2.5,), None], b={"x y": dict(c="{{d}}"), 3: -float("inf")})
    assert parse_literal_config(format_config(settings)) == settings


@pytest.mark.parametrize(
    ("command", "expected_config"),
    [("a.py b.pth c", "a.py"), ("a.py b.pth --out d c", "a.py"), ("b.pth --out d c", None)],
)
def test_infer_command_takes_an_optional_config(command, expected_config):
    args = build_parser().parse_args(["infer", *command.split()])
    assert (args.config, args.checkpoint, args.input) == (expected_config, "b.pth", "c")
