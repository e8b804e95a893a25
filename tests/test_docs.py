"""The manual's examples as written, and its references against the code."""

import argparse
import inspect
import re
import runpy
import shlex
import sys
from functools import reduce
from importlib.util import find_spec
from pathlib import Path

import mmseg
import numpy as np
import pytest
import torch
from classification_support import load_small_config
from mmengine.registry import DATA_SAMPLERS, HOOKS, LOOPS, MODELS
from support import (
    ROOT,
    build_model,
    build_tiny_segmentor,
    make_data_samples,
    make_images,
    make_labels,
    make_random_image,
    read_report_json,
    save_image,
)

from advstyle_cli import build_parser, main
from mmseg_advstyle import apis
from mmseg_advstyle.core import formats
from mmseg_advstyle.segmentation.datasets.folder import SegFolder
from mmseg_advstyle.segmentation.datasets.synthetic import CLASSES, draw_scene
from mmseg_advstyle.segmentation.datasets.synthetic_export import write_coco_scenes


def read_page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def list_code_blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)


def list_table_rows(text, header):
    """Return the cells of each table whose header row starts with ``header``."""
    tables = re.findall(rf"^{re.escape(header)}.*\n.*\n((?:\|.*\n)+)", text, re.M)
    lines = "".join(tables).splitlines()
    assert lines
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]


def write_example(filename, page="extending.md"):
    """Write the code block whose first line is a comment with ``filename``."""
    blocks = list_code_blocks(read_page(page))
    Path(filename).write_text(next(code for _, code in blocks if code.startswith(f"# {filename}")))
    return filename


def find_registered_class(name):
    import mmseg_advstyle.classification
    import mmseg_advstyle.signs  # noqa: F401

    roots = (MODELS, LOOPS, HOOKS, DATA_SAMPLERS)
    registries = [registry for root in roots for registry in (root, *root.children.values())]
    return next(r.module_dict[name] for r in registries if name in r.module_dict)


def list_flags(parser):
    """Return the visible long flags of ``parser`` and of its subcommands."""
    flags = set()
    for action in parser._actions:
        if isinstance(action.choices, dict):
            flags.update(*map(list_flags, action.choices.values()))
        elif action.help != argparse.SUPPRESS:
            flags.update(flag for flag in action.option_strings if flag.startswith("--"))
    return flags


# Appended to the tutorial's config: a tiny network with random weights, whatever it predicts.
TUTORIAL_OVERRIDES = """
model["backbone"] = dict(stem_channels=8, base_channels=8, init_cfg=None)
model["backbone"].update(num_stages=2, strides=(1, 2), dilations=(1, 1), out_indices=(0, 1))
model["decode_head"].update(in_channels=(8, 16), in_index=(0, 1), dilations=(2,))
model["auxiliary_head"] = None
train_dataloader["num_workers"] = 0
adaptation = dict(acceptance=dict(min_class_diversity=0.0))
"""
TUTORIAL_REPLACEMENTS = {
    "\\\n": "",
    "300": "2",
    ", 160)": ", 100)",
    ", 100, light": ", 12, light",
    ", 16, light": ", 2, light",
    "mobilenetv4_edge": "r18_light",
    "max_source_drop=0.75": "max_source_drop=1.0",
    "--out exported": "--out exported --size 192x96 --min-agreement 0",
}
REPLACEMENTS_WITHOUT_ONNX = {
    "--precision int8 --samples data/site.mp4": "--no-onnx",
    " --size 192x96 --min-agreement 0": "",
    "model.onnx in int8": "weights.pth",
    "model.onnx": "weights.pth",
}


def test_tutorial_commands_print_the_documented_output(capsys):
    text, output = read_page("tutorial.md"), ""
    replacements = TUTORIAL_REPLACEMENTS | (
        {} if find_spec("onnxscript") else REPLACEMENTS_WITHOUT_ONNX
    )
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    for language, code in list_code_blocks(text):
        if language == "python":
            Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
        elif language == "text":
            assert code in output
        elif (command := shlex.split(code))[0] == "python":
            runpy.run_path(command[1])
        else:
            assert main(command[1:]) == 0, capsys.readouterr().err
            output = capsys.readouterr().out
            if command[1] == "init":
                with open("my_config.py", "a") as file:
                    file.write(TUTORIAL_OVERRIDES)
    for path in re.findall(r"`((?:data|work_dirs|predictions)/\S+)`", text):
        assert Path(path).exists()


def test_tutorial_export_has_the_labels_of_its_scenes():
    write_coco_scenes("export", 1)
    _, expected = draw_scene(np.random.default_rng([0, 0]), (96, 192))
    dataset = SegFolder(data_root="export", classes=CLASSES, background="sky")
    assert np.array_equal(dataset.read_label(dataset.get_data_info(0)), expected)


def test_wrapper_example_augments_a_stock_model():
    stock = Path(mmseg.__file__).parent / ".mim/configs/_base_/models/segformer_mit-b0.py"
    Path("your_config.py").write_text(stock.read_text())
    model = build_model(write_example("advstyle_config.py")).train()
    losses = model.loss(make_images(2), make_data_samples(make_labels(2)))
    assert losses["style_step"] > 0 and "decode.loss_ce" in losses


def test_plain_loop_example_reduces_the_loss():
    train_step = runpy.run_path(write_example("plain_loop.py"))["train_step"]
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 6, 1), torch.nn.BatchNorm2d(6))
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    losses = [train_step(model, optimizer, make_images(2), make_labels(2)).item() for _ in range(5)]
    assert losses[-1] < losses[0] and model[1].num_batches_tracked == 5


def test_config_example_extends_a_shipped_config():
    model = apis.load_config(write_example("outside_config.py")).model
    assert (model.augmenter.gamma, model.backbone.depth) == (10, 50)


@pytest.fixture
def component_config():
    """The config of the guides, whose modules are unregistered afterward."""
    from mmseg.registry import DATASETS

    modules = ("my_augmenter", "my_regularizer", "my_dataset")
    for module in modules:
        write_example(f"{module}.py")
    yield write_example("custom_config.py")
    for module in modules:
        sys.modules.pop(module, None)
    for name in ("LowContrast", "FeatureConsistency", "Campus"):
        for registry in (MODELS, DATASETS):
            registry.module_dict.pop(name, None)


def test_component_examples_train_together(component_config):
    label = np.tile(np.arange(0, 70, 10, dtype=np.uint8).repeat(8), (40, 1))
    for name in "ab":
        save_image(Path(f"data/campus/train/{name}_rgb.png"), make_random_image(*label.shape))
        save_image(Path(f"data/campus/train/{name}_mask.png"), label)
    options = {"train_cfg.max_iters": 1, "train_dataloader.batch_size": 2}
    runner = apis.train(component_config, validate=False, options=options)
    assert runner.message_hub.get_scalar("train/loss_features").current() > 0

    dataset = runner.train_dataloader.dataset
    assert len(dataset.metainfo["palette"]) == 6  # `check` draws labels with it
    assert dataset.read_label(dataset.get_data_info(0))[0, ::8].tolist() == [255, 0, 1, 2, 3, 4, 5]

    model = build_tiny_segmentor(**{"model.augmenter": dict(type="LowContrast", _delete_=True)})
    augmented = model.augment_images(make_images(2), make_labels(2))
    torch.testing.assert_close(augmented.std((2, 3)), make_images(2).std((2, 3)) / 2)


def test_protocol_example_excludes_each_target_from_training(pacs):
    train_leave_one_out = runpy.run_path(write_example("leave_one_out.py"))["train_leave_one_out"]
    cfg = apis.load_config(load_small_config("pacs_erm", pacs), {"train_cfg.max_iters": 1})
    train_leave_one_out(cfg, "runs")
    domains = {path.name for path in pacs.iterdir()}
    for target in domains:
        report = read_report_json(Path("runs", target))
        assert set(report["targets"]) == {target}
        assert set(report["training"]["sources"]) == domains - {target}


def test_output_example_archives_its_earlier_result():
    for _ in range(2):
        runpy.run_path(write_example("write_scores.py", "outputs.md"))
    assert len(list(Path("work_dirs").rglob("scores.json"))) == 2


def test_command_reference_lists_every_flag():
    documented = set(re.findall(r"(?<![\w-])--[a-z][\w-]+", read_page("commands.md")))
    assert documented == list_flags(build_parser())


def test_config_reference_matches_the_constructors():
    for type_name, key, default, _ in list_table_rows(read_page("config.md"), "| Type | Key"):
        if type_name:
            parameters = {}
            for base in reversed(find_registered_class(type_name).__mro__):
                parameters |= inspect.signature(base.__init__).parameters
        expected = inspect.Parameter.empty if default == "Required" else eval(default)
        assert parameters[key].default == expected, key


def test_config_reference_matches_the_shipped_configs():
    text = read_page("config.md")
    hooks = apis.load_config("demo/baseline.py").default_hooks
    documented = {entry: type_name for entry, type_name, _ in list_table_rows(text, "| Entry")}
    assert documented == {entry: hook.type for entry, hook in hooks.items() if entry != "logger"}
    cfg = apis.load_config("signs/own_data.py")
    for key, value, _ in list_table_rows(text, "| Key | Value"):
        assert reduce(getattr, key.split("."), cfg) == eval(value), key


def test_api_reference_lists_every_exported_name():
    cells = [row[0] for row in list_table_rows(read_page("api.md"), "| Names")]
    assert sorted(re.findall(r"\w+", " ".join(cells))) == sorted(apis.__all__)


def test_format_reference_lists_the_current_versions():
    documented = {
        re.search(r"[\w ]+", name)[0].upper().replace(" ", "_"): int(version)
        for name, _, version in list_table_rows(read_page("formats.md"), "| Format")
    }
    assert documented == {
        name: value.version
        for name, value in vars(formats).items()
        if isinstance(value, formats.Format)
    }
