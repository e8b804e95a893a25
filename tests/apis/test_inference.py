import csv
import errno
import json
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from file_limits import limit_file_size
from mmengine.registry import MODELS, DefaultScope, init_default_scope
from PIL import Image
from support import make_random_image, save_image

from advstyle_cli import main
from mmseg_advstyle import apis
from mmseg_advstyle.core.config import use_default_scope
from mmseg_advstyle.data import frames
from mmseg_advstyle.data.video import Frame, open_video_writer, read_frames
from mmseg_advstyle.engine.predictor import Predictor
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.segmentation import inference

BGR_IMAGE = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
MEMORY_ERRORS = [
    MemoryError(),
    torch.OutOfMemoryError("CUDA"),
    RuntimeError("cannot allocate memory"),
]


@pytest.fixture(scope="module")
def model(config, run):
    return apis.load_model(config, run / "iter_8.pth", device="cpu")


@pytest.fixture(scope="module")
def classifier_model(tmp_path_factory):
    checkpoint = tmp_path_factory.mktemp("classifier") / "weights.pth"
    cfg = apis.load_config("classification/digits_erm.py")
    with use_default_scope(cfg):
        torch.save(MODELS.build(cfg.model).state_dict(), checkpoint)
    return apis.load_model(cfg, checkpoint, device="cpu")


def write_images(names="abc"):
    """Write images of which only ``b`` is black."""
    Path("in").mkdir()
    for name in names:
        cv2.imwrite(f"in/{name}.png", BGR_IMAGE * (name != "b"))


def fail_on_black_image(monkeypatch, error):
    predict_batch = Predictor.predict_batch

    def predict_unless_black(predictor, batch):
        if not all(image.any() for image in batch["inputs"]):
            raise error
        return predict_batch(predictor, batch)

    monkeypatch.setattr(Predictor, "predict_batch", predict_unless_black)


@pytest.mark.parametrize(
    "image",
    [
        BGR_IMAGE / 255,
        BGR_IMAGE.astype("u2"),
        BGR_IMAGE[..., 0],
        BGR_IMAGE.T,
        BGR_IMAGE[None, None],
        BGR_IMAGE[:0],
        None,
    ],
    ids=["float", "uint16", "gray", "channels first", "5 dimensions", "empty", "None"],
)
def test_segmenter_rejects_other_arrays(model, image):
    with pytest.raises(InputError, match=r"uint8 array of shape \(height, width, 3\)"):
        apis.Segmenter(model)(image)


def test_segmenter_takes_paths_pil_images_rgb_arrays_and_batches(model):
    segment, rgb = apis.Segmenter(model), BGR_IMAGE[..., ::-1]
    expected = segment(BGR_IMAGE)
    assert not np.array_equal(segment(rgb), expected)
    assert np.array_equal(apis.Segmenter(model, channel_order="RGB")(rgb), expected)
    assert np.array_equal(segment(np.stack([BGR_IMAGE] * 2)), [expected] * 2)
    path = save_image(Path("a.png"), rgb)
    *masks, cropped = segment([path, str(path), Image.open(path), BGR_IMAGE[:20]])
    assert np.array_equal(masks, [expected] * 3) and cropped.shape == (20, 64)
    assert segment([]) == []


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA", "I;16"])
def test_segmenter_reads_a_pil_image_like_its_file(model, mode):
    exif, image = Image.Exif(), Image.fromarray(BGR_IMAGE)
    exif[0x0112] = 6
    image = Image.fromarray(BGR_IMAGE[..., 0] * np.uint16(257)) if mode == "I;16" else image
    image.convert(mode).save("a.png", exif=exif)
    load_image = apis.Segmenter(model).pipeline.load_image
    assert np.array_equal(load_image(Image.open("a.png")), load_image("a.png"))


def test_segmenter_probabilities_match_mmsegmentation(model):
    batch = model.data_preprocessor({"inputs": [torch.from_numpy(BGR_IMAGE).permute(2, 0, 1)]})
    with torch.no_grad():
        expected = model(batch["inputs"], mode="predict")[0].seg_logits.data.softmax(0)
    actual = apis.Segmenter(model).predict_probabilities(BGR_IMAGE)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_infer_command_writes_the_chosen_outputs_of_every_nth_frame(run, model):
    pytest.importorskip("av")
    with open_video_writer("clip.mp4") as write_frame:
        for index in range(7):
            write_frame(Frame(np.roll(BGR_IMAGE, 9 * index, 1), index, 1))
    command = f"infer {run}/iter_8.pth clip.mp4 --out out --frame-stride 3 --outputs"
    assert main([*command.split(), "confidence,overlays"]) == 0
    assert not Path("out/masks").exists()
    assert [frame.timestamp for frame in read_frames("out/overlays/clip.mp4")] == [0, 3, 6]
    paths = sorted(Path("out/confidence/clip").iterdir())
    assert [path.stem for path in paths] == ["000000", "000003", "000006"]
    for path, frame in zip(paths, list(read_frames("clip.mp4"))[::3]):
        expected = 255 * apis.Segmenter(model).predict_probabilities(frame.pixels).max(0)
        np.testing.assert_allclose(Image.open(path), expected, atol=0.51)


@pytest.mark.parametrize(
    ("options", "expected"),
    [(dict(outputs=["mask"]), "not 'mask'"), (dict(frame_stride=2), "applies to videos")],
)
def test_run_inference_refuses_invalid_options_before_it_writes(model, options, expected):
    write_images("a")
    with pytest.raises(InputError, match=expected):
        apis.run_inference(model, "in", "out", **options)
    assert not Path("out").exists()


def test_run_inference_decodes_a_bounded_number_of_frames_ahead(model, monkeypatch):
    pytest.importorskip("av")
    decoded_indices, backlogs = [], []

    def generate_frames(*_):
        for index in range(60):
            decoded_indices.append(index)
            yield Frame(BGR_IMAGE, index, 1)

    def predict_mask(*_):
        backlogs.append(len(decoded_indices) - len(backlogs))
        return BGR_IMAGE[..., 0] // 64

    monkeypatch.setattr(inference, "read_frames", generate_frames)
    monkeypatch.setattr(apis.Segmenter, "predict_mask", predict_mask)
    Path("clip.mp4").touch()
    assert apis.run_inference(model, "clip.mp4", "out", outputs="overlays").completed
    assert len(backlogs) == 60 and 1 < max(backlogs) <= 10


def test_segmenter_and_classifier_ignore_the_default_scope(model, classifier_model):
    expected = apis.Segmenter(model)(BGR_IMAGE)
    write_images("a")
    assert apis.run_inference(classifier_model, "in", "out").completed == [Path("in/a.png")]
    init_default_scope("mmpretrain")
    assert np.array_equal(apis.Segmenter(model)(BGR_IMAGE), expected)
    assert DefaultScope.get_current_instance().scope_name == "mmpretrain"


@pytest.mark.parametrize("error", MEMORY_ERRORS, ids=repr)
def test_run_inference_continues_after_a_segmentor_failure(model, monkeypatch, error):
    write_images()
    fail_on_black_image(monkeypatch, error)
    result = apis.run_inference(model, "in", "out")
    assert [path.stem for path in result.completed] == ["a", "c"]
    (message,) = result.failures
    assert "in/b.png" in message and "memory" in message
    assert np.array_equal(Image.open("out/masks/c.png"), apis.Segmenter(model)(BGR_IMAGE))


def test_run_inference_continues_after_a_classifier_failure(classifier_model, monkeypatch):
    write_images()
    fail_on_black_image(monkeypatch, torch.OutOfMemoryError("CUDA"))
    (message,) = apis.run_inference(classifier_model, "in", "out").failures
    assert "out of memory on in/b.png" in message
    rows = csv.DictReader(Path("out/predictions.csv").read_text().splitlines())
    assert [row["image"] for row in rows] == ["a.png", "c.png"]


def test_run_inference_applies_the_reader_settings_of_the_config(model, monkeypatch):
    cv2.imwrite("a.png", BGR_IMAGE.astype(np.uint16) * 16)
    assert "value_range=(0, 4095)" in apis.run_inference(model, "a.png", "refused").failures[0]
    monkeypatch.setitem(model.cfg.test_dataloader.dataset.pipeline[0], "value_range", (0, 4095))
    apis.run_inference(model, "a.png", "out")
    assert np.array_equal(Image.open("out/masks/a.png"), apis.Segmenter(model)(BGR_IMAGE))


@pytest.mark.parametrize("name", ["a.png", "clip.mp4"])
def test_run_inference_reports_a_failed_write(model, name):
    if name == "a.png":
        cv2.imwrite(name, BGR_IMAGE)
    else:
        pytest.importorskip("av")
        with open_video_writer(name) as write_frame:
            write_frame(Frame(BGR_IMAGE, 0, 1))
    with limit_file_size(1000):
        result = apis.run_inference(model, name, "out")
    assert not result.completed and "Cannot write out/overlays/" in result.failures[0]
    assert {path.name for path in Path("out").glob("overlays/*")} <= {".made-by-advstyle"}


def test_run_inference_separates_a_video_from_its_extracted_frames(model):
    pytest.importorskip("av")
    with open_video_writer("in/clip.mp4") as write_frame:
        write_frame(Frame(BGR_IMAGE, 0, 1))
    Path("in/clip").mkdir()
    cv2.imwrite("in/clip/000000.png", BGR_IMAGE[:20])
    assert len(apis.run_inference(model, "in", "out").completed) == 2
    assert Image.open("out/masks/clip/000000.png").size == (64, 20)
    assert Image.open("out/masks/clip.mp4/000000.png").size == (64, 40)


def test_run_inference_matches_the_masks_of_evaluation(config, run, model):
    apis.test(config, run / "iter_8.pth", work_dir="w", targets=["night"], out="evaluated")
    assert len(apis.run_inference(model, config.parent / "night/images", "out").completed) == 3
    paths = list(Path("evaluated/night").glob("*.png"))
    assert len(paths) == 3
    for path in paths:
        assert np.array_equal(Image.open(path), Image.open(Path("out/masks", path.name)))
    assert json.loads(Path("out/masks/classes.json").read_text())["classes"][4] == "sky"


def test_infer_command_reports_invalid_files_and_processes_the_others(config, run, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(Path("in/a.JPG"), make_random_image(33, 50), exif=exif)
    save_image(Path("in/a.png"), make_random_image(35, 47)[..., 0])
    save_image(Path("in/deep/a.png"), Image.new("RGBA", (3, 1)))
    for name in ("0.png", "clip.mp4", "notes.txt"):
        Path("in", name).write_text("no image")
    options = ["--cfg-options", "train_dataloader.dataset.data_root=missing"]
    assert (
        main(["infer", str(config), str(run / "iter_8.pth"), "in", "--out", "out", *options]) == 1
    )
    errors = capsys.readouterr().err
    assert "in/0.png" in errors and "in/clip.mp4" in errors and "notes" not in errors
    for name, size in (("a.JPG", (33, 50)), ("a.png", (47, 35)), ("deep/a", (3, 1))):
        assert Image.open(f"out/masks/{name}.png").size == size
        assert Image.open(f"out/overlays/{name}.jpg").size == size


def test_run_inference_reads_jfif_and_warns_of_unsupported_formats(model, monkeypatch):
    save_image(Path("in/a.jfif"), make_random_image(33, 50), format="JPEG")
    Path("in/b.HEIC").touch()
    messages = []
    monkeypatch.setattr(frames, "print_log", lambda text, *_: messages.append(text))
    assert apis.run_inference(model, "in", "out").completed == [Path("in/a.jfif")]
    assert "in/b.HEIC" in messages[0]


def test_run_inference_segments_each_video_frame(model):
    pytest.importorskip("av")
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 12, (64, 48))
    for shift in range(5):
        writer.write(np.roll(make_random_image(48, 64), shift, 0))
    writer.release()
    assert apis.run_inference(model, "clip.avi", "out").failures == []
    overlay = cv2.VideoCapture("out/overlays/clip.mp4")
    assert (overlay.get(cv2.CAP_PROP_FRAME_COUNT), overlay.get(cv2.CAP_PROP_FPS)) == (5, 12)
    for index, frame in enumerate(read_frames("clip.avi")):
        expected = apis.Segmenter(model)(frame.pixels)
        assert np.array_equal(Image.open(f"out/masks/clip/{index:06d}.png"), expected)
    assert len(list(Path("out/masks/clip").iterdir())) == 5


def test_run_inference_overwrites_no_user_file(model):
    save_image(Path("set/images/a.png"), make_random_image())
    label = save_image(Path("set/masks/a.png"), make_random_image()).read_bytes()
    apis.run_inference(model, "set/images", "out")
    for source, output_directory in (
        ("set", "set/new"),
        ("set/images", "set"),
        ("out/masks/a.png", "out"),
    ):
        with pytest.raises(InputError, match=r"overlaps the input|did not"):
            apis.run_inference(model, source, output_directory)
    assert Path("set/masks/a.png").read_bytes() == label
    assert apis.run_inference(model, "set/images", "out").completed
    assert len(list(Path("out/previous").glob("*/masks/a.png"))) == 1


def test_run_inference_reports_an_unlistable_directory_and_continues(model, monkeypatch):
    write_images("a")
    Path("in/locked").mkdir()
    scandir = os.scandir

    def scan_unless_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError(errno.EACCES, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    result = apis.run_inference(model, "in", "out")
    assert result.completed == [Path("in/a.png")]
    (message,) = result.failures
    assert "in/locked" in message


def test_segmenter_rejects_a_path_as_its_model():
    with pytest.raises(InputError, match=r"not a str\. Use Segmenter\(load_model"):
        apis.Segmenter("model.onnx")
