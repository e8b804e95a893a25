import shutil
from pathlib import Path

import cv2
import pytest
import torch
from support import assert_same_weights, read_report_json, read_weights, run_on_two_ranks
from workers import adapt_on_rank

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.apis.adaptation import adapt
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.reports.adaptation import collect_adaptation_warnings
from mmseg_advstyle.segmentation.adaptation.pseudo_labels import store_pseudo_labels
from mmseg_advstyle.segmentation.adaptation.recipes import (
    build_teacher_config,
    list_recipes,
    read_settings,
    select_default_recipe,
)
from mmseg_advstyle.segmentation.adaptation.training_config import check_methods
from mmseg_advstyle.segmentation.datasets.synthetic import write_scenes

# The model has had eight iterations, so its scores are noise.
OPTIONS = {
    "adaptation.length": 0.5,
    "adaptation.acceptance": dict(max_source_drop=1, min_class_diversity=0),
    "default_hooks.checkpoint.interval": 2,
    "model.augmenter": None,
}
ALL_METHODS = [
    dict(type=name)
    for name in ("FDA", "FrameStyle", "Distillation", "EMATeacher", "ClassMix", "MaskedConsistency")
]


@pytest.fixture
def inputs(config, run):
    return config, run / "iter_8.pth", config.parent / "night/images"


def test_adapt_writes_a_model_that_the_other_commands_take(inputs, run, capsys):
    config, checkpoint, _ = inputs
    options = [
        "adaptation.length=0.25",
        "adaptation.acceptance.max_source_drop=1",
        "adaptation.acceptance.min_class_diversity=0",
    ]
    arguments = ["adapt", *inputs, "--teacher", config, checkpoint, "--work-dir", "a"]
    assert main([*map(str, arguments), "--cfg-options", *options]) == 0
    output, report = capsys.readouterr().out, read_report_json("a")
    assert "Accepted. The adapted model is a/tiny.py a/iter_2.pth" in output
    before = read_report_json(run)["scores"]
    row = next(line for line in output.splitlines() if "before adaptation" in line)
    assert row.replace("|", "").split()[2:] == [f"{score:.2f}" for score in before.values()]
    assert report["adaptation"]["frames"]["names"] == ["00001.png", "00002.png", "00003.png"]
    assert "night: 3 of its 3 images were adapted on" in output and output.count("adapted on") == 1
    page = Path("a/report.html").read_text()
    assert "00001.png, 00002.png" in page
    assert f"{report['scores']['fog/mIoU'] - before['fog/mIoU']:+.2f}" in page

    shutil.rmtree("a/adaptation_data")
    assert apis.test("a/tiny.py", "a/iter_2.pth", work_dir="t") == report["scores"]
    assert [row.label for row in apis.compare_runs([run, "t"]).rows] == [
        "tiny",
        "tiny+distillation",
    ]
    apis.export_weights(apis.load_model("a/tiny.py", "a/iter_2.pth"), "weights.pth")
    assert read_weights("weights.pth").keys() == read_weights(checkpoint).keys()

    again = adapt(
        "a/tiny.py", "a/iter_2.pth", inputs[2], recipe="fda", work_dir="b", validate=False
    )
    cfg = apis.load_config(again.config)
    assert [method.type for method in cfg.model.regularizers] == ["FDA"]
    assert again.checkpoint == Path("b/iter_2.pth")  # the length does not compound


def test_adapt_describes_its_frames_without_an_evaluation(inputs, capsys):
    shutil.copytree(inputs[2], "frames")
    shutil.copy("frames/00001.png", "frames/copy.png")
    Path("frames/corrupt.png").write_text("corrupt")
    arguments = ["adapt", *inputs[:2], "frames", "--no-validate", "--work-dir=a", "--cfg-options"]
    arguments += ["adaptation.length=0.125", "adaptation.acceptance.max_source_drop=1"]
    assert main([*map(str, arguments), "adaptation.acceptance.min_class_diversity=0"]) == 0
    stdout, stderr = capsys.readouterr()
    assert "on 3 of the 4 frames in frames (1 duplicate)." in stdout
    assert "labeled by the model itself" in stdout and "1 of the files could not be read" in stdout
    assert "warning: Cannot read frames/corrupt.png" in stderr
    assert " - INFO - " not in stdout + stderr and "Loads checkpoint" not in stdout + stderr


def test_adapt_trains_on_frames_at_the_scale_of_their_inference(inputs):
    write_scenes(Path("large"), 2, size=(80, 128))
    cfg = apis.load_config(inputs[0], {**OPTIONS, "adaptation.length": 0.1})
    cfg.test_dataloader.dataset.pipeline.insert(1, dict(type="Resize", scale=(64, 40)))
    result = adapt(cfg, inputs[1], "large/images", recipe="fda", work_dir="a", validate=False)
    pipeline = apis.load_config(result.config).train_dataloader.dataset.pipeline
    assert pipeline[-1].pipeline[2].scale_range == [x / 2 for x in pipeline[2].scale_range]


def test_adapt_resumes_exactly(inputs):
    options = {**OPTIONS, "adaptation.methods": ALL_METHODS}
    arguments = dict(teacher=inputs[:2], work_dir="a", validate=False, options=options)
    checkpoint = adapt(*inputs, **arguments).checkpoint
    expected = read_weights(checkpoint.rename("whole.pth"))
    assert_same_weights(read_weights(adapt(*inputs, resume=True, **arguments).checkpoint), expected)
    key = "backbone.conv1.weight"
    assert not torch.equal(read_weights("a/iter_2.pth")[key], expected[key])
    with pytest.raises(InputError, match="other settings or data"):
        adapt(*inputs[:2], inputs[0].parent / "sunset/images", resume=True, **arguments)


def test_adapt_runs_on_two_ranks(inputs, tmp_path):
    options = {**OPTIONS, "adaptation.methods": ALL_METHODS}
    run_on_two_ranks(adapt_on_rank, inputs, tmp_path / "a", options)
    assert read_report_json("a")["training"]["processes"] == 2
    assert len(list(Path("a/adaptation_data").glob("labels-*/*.png"))) == 3


def test_adapt_rejects_a_harmed_model_and_keeps_the_original(inputs, capsys, monkeypatch):
    scores = iter([40.0, 30.0, 20.0, 30.0])
    monkeypatch.setattr(
        "mmseg_advstyle.segmentation.adaptation.validation.compute_mean_score",
        lambda _: next(scores),
    )
    content = inputs[1].read_bytes()
    assert main(["adapt", *map(str, inputs), "--recipe", "batch_norm", "--work-dir", "a"]) == 1
    assert "fell from 40.0 to 20.0" in capsys.readouterr().err
    assert list(Path("a").glob("*.pth")) == [] and inputs[1].read_bytes() == content
    assert "Rejected: The source mIoU fell" in Path("a/report.html").read_text()
    key = "backbone.bn1.running_mean"
    assert not torch.equal(
        read_weights("a/previous/rejected/iter_0.pth")[key], read_weights(inputs[1])[key]
    )


def test_source_free_adapt_rejects_a_training_that_damaged_the_model(inputs):
    options = {**OPTIONS, "adaptation.lr_scale": 100, "adaptation.batch_norm_weight": 0}
    options["adaptation.acceptance"] = dict(min_class_diversity=0)
    options["adaptation.labels"] = dict(source_style=False, scales=[1])
    result = adapt(*inputs, source_free=True, work_dir="a", validate=False, options=options)
    assert "pseudo-labels fell from 100.0" in result.violations[0]
    assert result.checkpoint == inputs[1]


def test_source_free_teacher_sees_frames_in_their_mean_style(inputs, monkeypatch):
    calls = []

    def record_call(teacher, manifest, directory, settings, style):
        calls.append((settings.prototype_weight, style))
        return store_pseudo_labels(teacher, manifest, directory, settings, style)

    module = "mmseg_advstyle.segmentation.adaptation.frame_labeler"
    monkeypatch.setattr(f"{module}.store_pseudo_labels", record_call)
    monkeypatch.setattr(f"{module}.select_alignment", lambda *args: args[2])
    adapt(*inputs, source_free=True, work_dir="a", options=OPTIONS)
    assert "is a source too" not in Path("a/report.html").read_text()
    ((prototype_weight, style),) = calls
    pixels = torch.stack([torch.tensor(cv2.imread(str(path))) for path in inputs[2].iterdir()])
    torch.testing.assert_close(style[0].flatten(), pixels.float().mean((0, 1, 2)))
    assert prototype_weight == 0  # there is no source to test them on


def test_report_warns_of_each_target_that_adaptation_made_worse():
    before = dict(fog=50.0, night=45.2, sunset=60.0)
    stored = {name: dict(score=score, data_fingerprint=None) for name, score in before.items()}
    report = dict(
        adaptation=dict(original="a.pth", violations=[], source_free=False, scores_before=stored),
        metric="mIoU",
        protocol=dict(tta=False),
        targets={name: {} for name in before},
        scores={"fog/mIoU": 49.5, "night/mIoU": 36.8, "sunset/mIoU": 61.0, "mean/mIoU": 49.1},
    )
    (warning,) = collect_adaptation_warnings(report)
    assert warning.startswith("night: adaptation lowered the mIoU from 45.2 to 36.8.")


def test_adapt_rejects_a_weak_teacher_before_training(inputs, monkeypatch):
    scores = iter([40.0, 30.0, 40.0, 20.0])
    monkeypatch.setattr(
        "mmseg_advstyle.segmentation.adaptation.validation.compute_mean_score",
        lambda _: next(scores),
    )
    result = adapt(*inputs, teacher=inputs[:2], work_dir="a", validate=False)
    assert "Nothing was trained" in result.violations[0] and result.checkpoint == inputs[1]


def test_adapt_offers_the_source_free_form_without_source_data(inputs):
    options = {**OPTIONS, "train_dataloader.dataset.data_root": "missing"}
    with pytest.raises(InputError, match=r"(?s)missing.*--source-free"):
        adapt(*inputs, work_dir="a", options=options)
    result = adapt(*inputs, work_dir="a", options=options, source_free=True, targets=["fog"])
    assert result.accepted and "source_mIoU" not in result.validation
    assert "Adapted without source data" in Path("a/report.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(recipe="dacs"), "no recipe 'dacs'"),
        (dict(options={"adaptation.lenght": 1}), "Unknown setting adaptation.lenght"),
        (dict(options={"adaptation.methods": [dict(type="ISW")]}), "adaptation.methods must"),
        (dict(recipe="fda", options={"adaptation.methods": ALL_METHODS[-1:]}), "needs labels"),
        (dict(recipe="mic", teacher=("a.py", "a.pth")), "would ignore --teacher"),
        (dict(recipe="fda", source_free=True), "no labels to start from"),
    ],
)
def test_adapt_rejects_invalid_settings_before_any_output(inputs, arguments, message):
    with pytest.raises(InputError, match=message):
        adapt(*inputs, work_dir="a", **arguments)
    assert not Path("a").exists()


def test_adapt_rejects_the_work_directory_of_its_checkpoint(inputs, run):
    with pytest.raises(InputError, match="another --work-dir"):
        adapt(*inputs, work_dir=run)


def test_shipped_recipes_are_valid(config):
    for recipe in list_recipes():
        settings = read_settings(apis.load_config(config), recipe)
        check_methods(settings, has_teacher=False, source_free=False)
        assert settings.methods or settings.batch_norm_weight


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("small/best.py", "distillation"),
        ("small/dinov2.py", "self_distillation"),
        ("demo/baseline.py", "self_distillation"),
    ],
)
def test_default_recipe_trains_a_teacher_only_for_a_pretrained_cnn(name, expected):
    cfg = apis.load_config(name)
    assert select_default_recipe(cfg, has_teacher=False, source_free=False) == expected


def test_teacher_config_has_the_students_data_and_classes():
    cfg = apis.load_config("small/isw.py")
    teacher = build_teacher_config(cfg, 5)
    assert teacher.train_dataloader == cfg.train_dataloader and "isw" not in teacher.default_hooks
    assert (teacher.model.backbone.type, teacher.model.decode_head.num_classes) == ("DINOv2", 5)
    assert "regularizers" not in teacher.model and teacher.train_cfg.max_iters == 600
