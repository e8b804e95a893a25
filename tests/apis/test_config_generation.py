import os
import random
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from annotation_support import make_coco_annotation, write_coco
from mmengine.config import Config
from mmengine.registry import DATASETS
from support import make_random_image, read_report_json, read_weights, save_image, write_sample

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.core.config_text import format_config
from mmseg_advstyle.engine.source_validation import build_source_validation_dataset
from mmseg_advstyle.errors import InputError

LABEL = np.array([[0, 1, 255]], np.uint8)
FRAGMENTS = [
    *"'\"\\\n\r\t {}.,#%$:",
    *(
        "'''",
        "{{",
        "}}",
        "{{ fileDirname }}",
        "{{$HOME:x}}",
        "{{_base_.model}}",
        "e\u0301",
        "\ufb01",
    ),
]


def generate_names(name_count):
    rng = random.Random(0)
    return [f"n{index}" + "".join(rng.choices(FRAGMENTS, k=4)) for index in range(name_count)]


def load_generated_and_saved_configs(path):
    generated_config = Config.fromfile(path)
    Path("saved.py").write_text(format_config(generated_config.to_dict()), encoding="utf-8")
    return generated_config, Config.fromfile("saved.py")


def test_generate_config_preserves_directory_and_class_names(tmp_path):
    names, reserved_names = (
        generate_names(40),
        ["mean", "previous", "type", "_delete_", "_scope_", "_base_"],
    )
    roots = [tmp_path / name for name in ("".join(FRAGMENTS), *names[:3], *reserved_names)]
    for root in roots:
        write_sample(root, "a", LABEL)
    for cfg in load_generated_and_saved_configs(
        apis.generate_config(roots[0], targets=roots[1:], classes=names + reserved_names)
    ):
        domains = cfg.test_dataloader.dataset.domains
        assert list(domains) == names[:3] + [f"{name}_data" for name in reserved_names]
        datasets = [cfg.train_dataloader.dataset, *domains.values()]
        assert [dataset.data_root for dataset in datasets] == list(map(str, roots))
        assert cfg.auto_scale_lr.base_batch_size == 8 and "batch_size" not in cfg.train_dataloader
        assert all(dataset.classes == names + reserved_names for dataset in datasets)


def test_generate_config_for_a_classifier_preserves_directory_and_class_names(tmp_path):
    classes = [*generate_names(10), "type", "_delete_"]
    for name in classes:
        save_image(tmp_path / "_delete_" / name / "a.png", make_random_image())
    for cfg in load_generated_and_saved_configs(
        apis.generate_config(tmp_path / "_delete_", task="classification")
    ):
        (dataset,) = cfg.train_dataloader.dataset.domains.values()
        assert dataset.data_root == str(tmp_path / "_delete_")
        assert sorted(dataset.classes) == sorted(classes)


def test_generate_config_rejects_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    write_sample(tmp_path / "data", "a", LABEL)
    for class_name in ("a", name):
        save_image(tmp_path / "classes" / class_name / "a.png", make_random_image())
    with pytest.raises(InputError, match="not valid UTF-8"):
        apis.generate_config(tmp_path / name, classes=["soil", "weed"])
    with pytest.raises(InputError, match="not valid UTF-8"):
        apis.generate_config(tmp_path / "data", classes=["a", name])
    with pytest.raises(InputError, match="not valid UTF-8"):
        apis.generate_config(tmp_path / "classes", task="classification")
    assert not Path("my_config.py").exists()


@pytest.mark.parametrize("task", [["--classes", "soil,weed"], ["--classify"]])
def test_init_and_check_report_bit_depth_and_infer_value_range(tmp_path, task):
    for root in ("source", "target"):
        write_sample(tmp_path / root, "a", LABEL)
        cv2.imwrite(f"{root}/images/a.png", np.full((1, 3, 3), 4000, np.uint16))
    assert main(["init", "source", "target", *task]) == 0
    pipeline = apis.load_config("my_config.py").test_dataloader.dataset.pipeline
    assert list(pipeline[0].value_range) == [(0, 4095)] * 3
    result = apis.check_data("my_config.py", "out")
    assert result.problems == []
    assert "1 x 16-bit RGB (12 bits used)" in result.formats["target (target), images"]


def test_init_writes_a_config_that_trains(config):
    source = shutil.copytree(config.parent / "noon", "it's {{$HOME:x}} data")
    classes = "road,side'walk,building,vegetation,sky,car"
    command = [
        "init",
        source,
        str(config.parent / "fog"),
        "--classes",
        classes,
        "--backbone",
        "r18_light",
        "--recipe=advstyle",
    ]
    assert main(command) == 0
    assert main(command) == 1  # it never replaces a config
    options = {
        "model.backbone.init_cfg": None,
        "train_cfg.max_iters": 1,
        "train_dataloader.batch_size": 2,
    }
    apis.train("my_config.py", options=options)
    report = read_report_json("work_dirs/my_config")
    assert (report["classes"], list(report["targets"])) == (classes.split(","), ["fog"])
    assert list(report["training"]["sources"]) == [source]


def test_generate_config_rejects_unknown_labels_and_accepts_no_evaluation(config):
    with pytest.raises(InputError, match="unknown label"):
        apis.generate_config(config.parent / "noon", classes=["a", "b"])
    cfg = apis.load_config(apis.generate_config(config.parent / "noon", val_ratio=0))
    assert cfg.val_dataloader is None and cfg.model.backbone.depth == 50


def test_generate_config_selects_adamw_and_sliding_windows_for_dinov2(config):
    pytest.importorskip("peft")
    path = apis.generate_config(
        config.parent / "noon", targets=[config.parent / "fog"], backbone="dinov2_vits"
    )
    windows = {"model.test_cfg.crop_size": (32, 32), "model.test_cfg.stride": (24, 24)}
    backbone = dict(embed_dim=24, depth=4, out_indices=[0, 1, 2, 3], init_cfg=None)
    options = {"model.backbone": backbone, "model.decode_head.in_channels": [24] * 4, **windows}
    runner = apis.train(path, work_dir="w", options={**options, "train_cfg.max_iters": 1})
    assert isinstance(runner.optim_wrapper.optimizer, torch.optim.AdamW)
    assert read_report_json("w")["protocol"]["inference"]["mode"] == "slide"


def list_names(dataset_config):
    dataset = DATASETS.build(dict(dataset_config))
    return {Path(path).name for path in dataset.list_files()["images"]}


def test_init_trains_on_a_coco_export_with_a_held_out_video(tmp_path):
    names = [f"clip {clip}, {frame}.png" for clip in range(5) for frame in range(2)]
    entries = [make_coco_annotation([[2, 2, 9, 2, 9, 7]], image_id=i) for i in range(1, 10)]
    write_coco(tmp_path / "export", entries, names)
    assert main(["init", "export", "--backbone", "r18_light"]) == 0
    cfg = apis.load_config("my_config.py")
    assert cfg.classes == ["background", "weed"] and cfg.source_validation == "export_val"
    held_out = list_names(cfg.val_dataloader.dataset.domains.export_val)
    assert len(held_out) == 2 and len({name[:6] for name in held_out}) == 1
    assert list_names(cfg.train_dataloader.dataset) == set(names) - held_out
    assert apis.check_data(cfg, "out").problems == []
    cfg.model.backbone.update(stem_channels=8, base_channels=8, init_cfg=None)
    cfg.model.decode_head.in_channels, cfg.model.auxiliary_head = (8, 64), None
    cfg.train_dataloader.num_workers = cfg.val_dataloader.num_workers = 0
    apis.train(cfg, work_dir="w", options={"train_cfg.max_iters": 1})
    assert list(read_report_json("w")["targets"]) == ["export_val"]


def test_generate_config_holds_out_the_last_masks_of_a_lone_training_subset(tmp_path):
    for index in range(5):
        write_sample(tmp_path / "data/Train", f"Frame{index}", np.eye(4, dtype=np.uint8) * 255)
    cfg = apis.load_config(apis.generate_config("data"))
    assert list_names(cfg.val_dataloader.dataset.domains.data_val) == {"Frame4.png"}
    assert len(list_names(cfg.train_dataloader.dataset)) == 4


def test_generate_config_keeps_the_split_of_an_export_out_of_the_targets(tmp_path):
    entries = [make_coco_annotation([[2, 2, 9, 2, 9, 7]])]
    for directory in ("export/train", "export/valid", "night"):
        write_coco(tmp_path / directory, entries, [f"{Path(directory).name}.png"], "x.json", "")
    cfg = apis.load_config(apis.generate_config("export", targets=["night"]))
    assert list_names(cfg.train_dataloader.dataset) == {"train.png"}
    assert list(cfg.val_dataloader.dataset.domains) == ["night"]
    (dataset,) = build_source_validation_dataset(cfg).datasets.values()
    assert dataset.list_files()["images"] == [str(tmp_path / "export/valid/valid.png")]


@pytest.mark.parametrize(
    ("backbone", "name"),
    [
        ("r18_light", "small/best.py"),
        ("mobilenetv4_edge", "small/edge.py"),
        ("r50", "best/deeplabv3plus_r50_gtav.py"),
        ("dinov2_vits", "small/dinov2.py"),
        ("dinov2_vitb", "dinov2/vitb_gtav.py"),
    ],
)
def test_generate_config_writes_the_shipped_recipe(tmp_path, backbone, name):
    write_sample(tmp_path / "data", "a", np.array([[0, 10]], np.uint8))
    actual = apis.load_config(apis.generate_config("data", backbone=backbone))
    expected = apis.load_config(name)
    for cfg in (actual, expected):
        del cfg.model.test_cfg
        cfg.steps = [step for step in cfg.train_dataloader.dataset.pipeline if "prob" in step]
        cfg.steps = [step for step in cfg.steps if step.type != "RandomFlip"]
    for key in ("model", "optim_wrapper", "param_scheduler", "steps"):
        assert actual[key] == expected[key]


def test_init_fine_tunes_a_checkpoint_on_weighted_sources(config, run, tmp_path):
    write_sample(tmp_path / "site", "a", np.eye(8, dtype=np.uint8))
    arguments = ["--add-source", "site", "--weights", "3,1", "--checkpoint", f"{run}/iter_8.pth"]
    assert main(["init", str(config.parent / "noon"), *arguments, "--val-ratio", "0"]) == 0
    options = {"train_cfg.max_iters": 1, "optim_wrapper.optimizer.lr": 0.0}
    runner = apis.train("my_config.py", options=options | {"train_dataloader.num_workers": 0})
    assert runner.cfg.train_dataloader.sampler.weights == dict(noon=3, site=1)
    assert runner.cfg.classes == read_report_json(run)["classes"]
    weights = read_weights(run / "iter_8.pth")
    assert all(torch.equal(value, weights[key]) for key, value in runner.model.named_parameters())


def test_generate_config_adapts_the_network_to_four_bands(tmp_path):
    write_sample(tmp_path / "data", "a", np.eye(8, dtype=np.uint8)).unlink()
    save_image(tmp_path / "data/labels/b.png", np.eye(8, dtype=np.uint8))
    pixels = np.random.default_rng(0).integers(4096, size=(8, 8, 4), dtype=np.uint16)
    tifffile.imwrite("data/images/b.tif", pixels, photometric="minisblack", planarconfig="contig")
    cfg = apis.load_config(apis.generate_config("data", targets=["data"], backbone="r18_light"))
    assert cfg.model.backbone.in_channels == len(cfg.model.data_preprocessor.mean) == 4
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        assert DATASETS.build(loader.dataset)[0]["inputs"].shape[0] == 4
