"""The run record, and its use in resuming, evaluation and comparison."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from format_support import copy_v1_files, get_config_path
from mmengine.registry import HOOKS
from support import read_report_json, save_image

from mmseg_advstyle import apis
from mmseg_advstyle.core.run_record import RunRecord, select_recorded_settings
from mmseg_advstyle.core.settings import flatten_settings
from mmseg_advstyle.data.fingerprints import compute_sample_digests
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.reports.aggregation import merge_source_reports
from mmseg_advstyle.reports.schema import collect_warnings, read_report
from mmseg_advstyle.segmentation.datasets.folder import SegFolder
from mmseg_advstyle.segmentation.datasets.synthetic import CLASSES

SEGMENTATION_CONFIG, CLASSIFICATION_CONFIG = map(
    get_config_path, ("segmentation", "classification")
)
DATASET_KEY = "train_dataloader.dataset"


@pytest.fixture(autouse=True)
def v1_files(isolated):
    copy_v1_files()


def load_config(path, options=None):
    """Load a tiny config, for one iteration and without style plots."""
    cfg = apis.load_config(path, {"train_cfg.max_iters": 1, **(options or {})})
    del cfg.default_hooks["styles"]
    return cfg


def resume_run(cfg, options=None):
    options = {"train_cfg.max_iters": 2, **(options or {})}
    return apis.train(cfg, work_dir="w", resume=True, validate=False, options=options)


def test_hook_settings_separate_rows_and_forbid_resume():
    cfg = load_config(get_config_path("shade"))
    options = {"default_hooks.style_basis.stop_ratio": 0.5}
    apis.train(cfg, work_dir="w")
    apis.train(cfg, work_dir="other", seed=1, options=options)
    rows = apis.compare_runs(["w", "other"]).rows
    assert [row.differences for row in rows] == [{}, options]
    with pytest.raises(InputError, match=r"style_basis\.stop_ratio: was None, is 0\.5"):
        resume_run(cfg, options)


@pytest.mark.parametrize("name", ["demo/advstyle.py", "classification/pacs_erm.py"])
def test_record_omits_default_runtime_hooks(name):
    hooks = flatten_settings({"default_hooks": apis.load_config(name).default_hooks})
    excluded_hooks = [
        name for name, hook in HOOKS.module_dict.items() if not getattr(hook, "is_recorded", True)
    ]
    assert hooks and select_recorded_settings(hooks, excluded_hooks) == {}


def test_record_excludes_settings_by_full_path():
    recorded = {"retrain.batch_size": 8, "custom_hooks.0.batch_size": 8, "model.num_workers": 1}
    excluded = {"train_dataloader.batch_size": 8, f"{DATASET_KEY}.domains.a.data_root": "x"}
    assert RunRecord(settings=recorded | excluded).settings == recorded


def test_record_does_not_depend_on_report_hook():
    domains = {
        name: dict(type="ClassFolder", data_root=f"classes/{name}") for name in ("photo", "sketch")
    }
    options = {f"{role}_dataloader.dataset.domains": domains for role in ("train", "val", "test")}
    cfg = load_config(CLASSIFICATION_CONFIG, {**options, f"{DATASET_KEY}.select": ["photo"]})
    cfg.test_dataloader.dataset.select = ["sketch"]
    del cfg.default_hooks["report"]
    apis.train(cfg, work_dir="w", source="sketch", validate=False)
    assert list(apis.test(cfg, "w/iter_1.pth", work_dir="t")) == ["photo/accuracy", "mean/accuracy"]
    with pytest.raises(InputError, match=r"select: was \['sketch'\], is \['photo'\]"):
        resume_run(cfg)


def test_resume_refuses_edited_data_and_accepts_moved_data():
    root = Path("scenes/noon").absolute()
    label_map = "".join(f"{index},{name}\n" for index, name in enumerate(CLASSES))
    (root / "map.csv").write_text(label_map)
    (root / "split.txt").write_text("00001\n00002\n00003\n")

    def build_options(directory):
        paths = dict(data_root="", label_map="map.csv", split_file="split.txt")
        return {f"{DATASET_KEY}.{key}": str(directory / name) for key, name in paths.items()}

    cfg = load_config(SEGMENTATION_CONFIG, build_options(root))
    apis.train(cfg, work_dir="w", validate=False)
    swapped_map = label_map.replace("0,road", "1,road").replace("1,sidewalk", "0,sidewalk")
    for name, content, message in [
        ("map.csv", swapped_map.encode(), "label map fingerprint of noon"),
        ("split.txt", b"00001\n00002\n00004\n", "images and labels: was 3 samples"),
        ("labels/00001.png", (root / "labels/00004.png").read_bytes(), "images and labels"),
        ("images/00002.png", (root / "images/00004.png").read_bytes(), "images and labels"),
    ]:
        original = (root / name).read_bytes()
        (root / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            resume_run(cfg)
        (root / name).write_bytes(original)
    moved_root = shutil.copytree(root, Path("renamed").absolute(), copy_function=shutil.copy)
    shutil.rmtree(root)
    assert resume_run(cfg, build_options(moved_root)).iter == 2


def test_resume_refuses_relabeled_classification_image():
    cfg = load_config(CLASSIFICATION_CONFIG)
    apis.train(cfg, work_dir="w", validate=False)
    # The order of the images stays the same.
    os.rename("classes/photo/cat/3.png", "classes/photo/dog/-1.png")
    with pytest.raises(InputError, match="training images and labels"):
        resume_run(cfg)


def test_sample_digest_detects_one_pixel_in_large_png():
    pixels = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    for index in range(3):
        pixels[50, 50] = index // 2
        save_image(Path(f"large/images/{index}.png"), pixels, compress_level=0)
        save_image(Path(f"large/labels/{index}.png"), np.zeros((200, 200), np.uint8))
    first, copy, edited = compute_sample_digests(SegFolder("large"))
    assert first == copy != edited


def test_record_diff_treats_batch_norm_types_as_equal():
    first, second, third = (RunRecord(settings={"norm.type": t}) for t in ("BN", "SyncBN", "GN"))
    assert (first.diff(second), list(first.diff(third))) == ({}, ["norm.type"])


def test_compare_refuses_other_target_data():
    def evaluate_checkpoint(work_dir):
        apis.test(SEGMENTATION_CONFIG, "segmentation/iter_4.pth", work_dir=work_dir)

    evaluate_checkpoint("a")
    shutil.copy("scenes/noon/labels/00004.png", "scenes/fog/labels/00001.png")
    evaluate_checkpoint("b")
    with pytest.raises(InputError, match="different images or labels of fog"):
        apis.compare_runs(["a", "b"])


def test_compare_separates_runs_on_other_data():
    for seed, fingerprint in enumerate("aab"):
        report = read_report_json("segmentation") | dict(seed=seed)
        report["training"]["data_fingerprint"] = fingerprint
        Path(f"{seed}.json").write_text(json.dumps(report))
    rows = apis.compare_runs(["0.json", "1.json", "2.json"]).rows
    assert [(row.differences["data"], len(row.reports)) for row in rows] == [("a", 2), ("b", 1)]


def test_compare_merges_micro_batch_sizes_with_warning():
    cfg = load_config(SEGMENTATION_CONFIG, {"train_dataloader.batch_size": 4})
    apis.train(cfg, work_dir="unsplit", seed=1)
    apis.train(cfg, work_dir="w", options={"train_cfg.micro_batch": 3})
    comparison = apis.compare_runs(["unsplit", "w"])
    assert len(comparison.rows) == 1
    assert "batch of 4 in each process was split into micro-batches of 2" in comparison.notes[-1]
    assert resume_run(cfg, {"train_cfg.micro_batch": 4}).iter == 2
    record = RunRecord.from_checkpoint(torch.load("w/iter_2.pth", weights_only=True))
    assert (record.process_batch, record.micro_batch) == (4, 2)


@pytest.mark.parametrize(
    ("config", "source", "target", "copied", "expected"),
    [
        (
            SEGMENTATION_CONFIG,
            "scenes/noon",
            "scenes/fog",
            ["images/00003.png", "labels/00003.png"],
            4,
        ),
        (CLASSIFICATION_CONFIG, "classes/photo", "classes/sketch", ["cat/3.png"], 8),
    ],
    ids=["segmentation", "classification"],
)
def test_report_names_targets_with_training_images(config, source, target, copied, expected):
    cfg = load_config(config)
    apis.train(cfg, work_dir="w", validate=False)
    shutil.copytree(target, "overlap")
    for name in copied:
        shutil.copy(Path(source, name), Path("overlap", name))
    shutil.move(source, "copy")  # the test must not need the source
    (template,) = cfg.test_dataloader.dataset.domains.values()
    # A target with the source's name, but other images, needs no warning.
    roots = {"copy": "copy", "overlap": "overlap", Path(source).name: target}
    cfg.test_dataloader.dataset.domains = {
        name: dict(template, data_root=root) for name, root in roots.items()
    }
    apis.test(cfg, "w/iter_1.pth", work_dir="t")
    report = read_report_json("t")
    assert [target["training_images"] for target in report["targets"].values()] == [expected, 1, 0]
    assert collect_warnings(report) == [
        "copy is a source too, so its score counts training images.",
        f"overlap: 1 of its {report['targets']['overlap']['images']} images are training images.",
    ]


def test_report_names_early_stopping():
    hook = dict(type="EarlyStoppingHook", monitor="fog/mIoU", stopping_threshold=-1)
    cfg = load_config(SEGMENTATION_CONFIG, {"train_cfg.max_iters": 4, "custom_hooks": [hook]})
    assert apis.train(cfg, work_dir="w").iter == 2
    apis.test(SEGMENTATION_CONFIG, "w/iter_2.pth", work_dir="t")
    for directory in ("w", "t"):
        selection = read_report_json(directory)["protocol"]["selection"]
        assert selection == "early stopping on fog/mIoU, which has seen the targets"


@pytest.mark.parametrize(
    ("run", "key", "value"),
    [
        ("segmentation", "model.backbone.dilations", (1, 1, 2, 4)),
        ("segmentation", "model.decode_head.align_corners", False),
        ("segmentation", "model.data_preprocessor.bgr_to_rgb", False),
        ("classification", "model.data_preprocessor.mean", [0, 0, 0]),
        ("dinov2", "model.backbone.stride", 7),
    ],
)
def test_load_model_refuses_other_network_with_same_keys(run, key, value):
    with pytest.raises(InputError, match=rf"another network.*\n  {key}: was"):
        apis.load_model(get_config_path(run), f"{run}/iter_4.pth", options={key: value})


@pytest.mark.parametrize("tta", [False, True])
def test_test_refuses_other_network_with_same_keys(tta):
    options = {"model.decode_head.dilations": (2, 4, 6)}
    with pytest.raises(InputError, match=r"dilations: was \[1, 2, 3\], is \[2, 4, 6\]"):
        apis.test(
            SEGMENTATION_CONFIG, "segmentation/iter_4.pth", work_dir="t", tta=tta, options=options
        )


def test_test_accepts_equivalent_config():
    options = {
        "model.augmenter": None,
        "model.backbone.type": "mmseg.DGResNet",
        "model.backbone.norm_cfg": dict(type="BN", requires_grad=False),
        "model.backbone.strides": (1, 2, 2, 2),  # the default
        "model.backbone.frozen_stages": 1,
        "model.decode_head.dropout_ratio": 0.3,
    }
    scores = apis.test(
        SEGMENTATION_CONFIG, "segmentation/iter_4.pth", work_dir="t", options=options
    )
    assert scores == pytest.approx(read_report_json("segmentation")["scores"], abs=0.1)


def test_partial_record_omits_only_unrecorded_settings():
    stored = RunRecord(settings={"default_hooks.isw.type": "ISWHook"}, is_partial=True)
    added = {"default_hooks.isw.rounds": 3, "default_hooks.style_basis.epochs": 1}
    current = RunRecord(settings=stored.settings | added)
    assert list(stored.diff(current)) == ["default_hooks.isw.rounds"]
    assert list(replace(stored, is_partial=False).diff(current)) == list(added)


def test_joint_report_keeps_overlap_warning_of_each_source():
    report = read_report("classification")
    report["targets"]["sketch"]["training_images"] = 3
    notes = collect_warnings(merge_source_reports({"photo": report}))
    assert "photo: sketch: 3 of its 4 images are training images." in notes
