import numpy as np
import pytest
import torch
from PIL import Image
from support import make_random_image, save_image

from mmseg_advstyle.data.streams import list_image_files
from mmseg_advstyle.errors import InputError
from mmseg_advstyle.signs.datasets import GTSRB, Letterbox, SignFolder, SignSamples, split_by_track
from mmseg_advstyle.signs.datasets.images import read_rgb
from mmseg_advstyle.signs.datasets.prototypes import build_prototypes, read_prototypes
from mmseg_advstyle.signs.datasets.synthetic import draw_sign
from mmseg_advstyle.signs.datasets.tables import read_table

CLASS_NAMES = ("0", "7")
KAGGLE_HEADER = "Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n"
OFFICIAL_HEADER = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
FRAMES = [(label, track, frame) for label in (0, 7) for track in (0, 1) for frame in (0, 1)]


def make_frame(label, track, frame):
    return np.full((20, 20, 3), 20 * label + 4 * track + frame, np.uint8)


def write_kaggle_layout(root):
    lines = []
    for label, track, frame in FRAMES:
        name = f"Train/{label}/{label:05}_{track:05}_{frame:05}.png"
        save_image(root / name, make_frame(label, track, frame))
        lines.append(f"20,20,5,5,15,20,{label},{name}\n")
    (root / "Train.csv").write_text(KAGGLE_HEADER + "".join(reversed(lines)))
    save_image(root / "Test/00000.png", make_frame(7, 9, 0))
    (root / "Test.csv").write_text(KAGGLE_HEADER + "20,20,5,5,15,20,7,Test/00000.png\n")


def write_official_layout(root):
    for label, track, frame in FRAMES:
        name = f"{track:05}_{frame:05}.ppm"
        path = save_image(
            root / f"GTSRB/Final_Training/Images/{label:05}" / name, make_frame(label, track, frame)
        )
        with path.with_name(f"GT-{label:05}.csv").open("a") as table:
            table.write(
                OFFICIAL_HEADER * (track + frame == 0) + f"{name};20;20;5;5;15;20;{label}\n"
            )
    path = save_image(root / "GTSRB/Final_Test/Images/00000.ppm", make_frame(7, 9, 0))
    path.with_name("GT-final_test.test.csv").write_text("Filename;Width\n00000.ppm;20\n")
    (root / "GT-final_test.csv").write_text(OFFICIAL_HEADER + "00000.ppm;20;20;5;5;15;20;7\n")


@pytest.mark.parametrize("write_layout", [write_kaggle_layout, write_official_layout])
def test_gtsrb_reads_both_layouts_identically(tmp_path, write_layout):
    write_layout(tmp_path / "archive")
    dataset = GTSRB(tmp_path)
    train, test = (dataset.read(split, CLASS_NAMES, Letterbox(16)) for split in ("train", "test"))
    assert train.images[:, 0, 0, 0].tolist() == [make_frame(*frame)[0, 0, 0] for frame in FRAMES]
    assert train.labels.tolist() == [0] * 4 + [1] * 4 and test.labels.tolist() == [1]
    assert train.tracks.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert train.boxes[0].tolist() == [0.25, 0.25, 0.75, 1] and not dataset.notes


def test_gtsrb_reports_absent_images_and_labels(tmp_path):
    write_official_layout(tmp_path)
    next(tmp_path.rglob("00001_00001.ppm")).unlink()
    (tmp_path / "GT-final_test.csv").unlink()
    dataset = GTSRB(tmp_path)
    assert len(dataset.list_records("train")) == 7 and "1 of 8" in dataset.notes[0]
    with pytest.raises(InputError, match=r"GT-final_test\.csv"):
        dataset.list_records("test")
    with pytest.raises(InputError, match=r"data\.prototypes"):
        dataset.read_prototypes(16)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff"
        + KAGGLE_HEADER.replace("\n", "\r\n")
        + "20,20,5,5,15,20,7,Test\\A.PNG\r\n,,,,,,,\r\n",
        "My signs\n\n"
        + KAGGLE_HEADER.lower().replace(",", "\t")
        + "20\t20\t5\t5\t15\t20\t7.0\ta.png",
        "sep=;\n" + OFFICIAL_HEADER.replace(";", " ; ") + '"a.ppm"; 20;2.00E+01;5;5;15;20;7,0\n',
    ],
)
def test_read_table_accepts_spreadsheet_exports(tmp_path, text):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert [row[:3] for row in read_table(tmp_path / "t.csv")] == [("a", 7, (0.25, 0.25, 0.75, 1))]


@pytest.mark.parametrize(
    "row", ["20,20,5,5,15,20,x,a.png", "20,20,5,5,15,20,7", "20,20,5,5,25,20,7,a.png"]
)
def test_read_table_names_an_invalid_row(tmp_path, row):
    (tmp_path / "t.csv").write_text(KAGGLE_HEADER + row)
    with pytest.raises(InputError, match=r"t\.csv, line 2"):
        read_table(tmp_path / "t.csv")


def test_list_image_files_warns_once_of_other_formats(tmp_path):
    save_image(tmp_path / "a.png", make_random_image())
    (tmp_path / "IMG_1.HEIC").touch()
    with pytest.warns(UserWarning, match=r"left out 1 .*IMG_1\.HEIC\. Convert") as warnings:
        assert list_image_files(tmp_path) == list_image_files(tmp_path) == [str(tmp_path / "a.png")]
    assert len(warnings) == 1


def test_sign_folder_reads_class_directories(tmp_path):
    for name in ("Stop/a.JPG", "Stop/corner/1.png", "Stop/corner/2.png", "007/a.png", "b.png"):
        save_image(tmp_path / name, make_random_image())
    (tmp_path / "Stop/notes.txt").touch()
    for name in ("stop", "7", "new"):
        save_image(tmp_path / f"Prototypes/{name}.png", draw_sign("limit", name))
    dataset = SignFolder(tmp_path)
    names = dataset.read_prototypes(16).names
    signs = dataset.read("train", names, Letterbox(16))
    assert names == ("7", "new", "stop") and "skipped 1 " in dataset.notes[0]
    with pytest.raises(InputError, match="Rename the class"):
        build_prototypes({"Unsure": make_random_image()}, 16)
    assert (signs.labels.tolist(), signs.tracks.tolist()) == ([0, 2, 2, 2], [0, 1, 2, 2])
    with pytest.raises(InputError, match="class Stop, which has no prototype"):
        dataset.read("train", names[:2], Letterbox(16))
    save_image(tmp_path / "Prototypes/07.png", make_random_image())
    with pytest.raises(InputError, match="prototypes of one class"):
        read_prototypes(tmp_path / "Prototypes", 16)


def test_read_rgb_matches_an_image_viewer(tmp_path):
    gray, exif = make_random_image()[..., 0], Image.Exif()
    exif[274] = 6
    for path in (
        save_image(tmp_path / "deep.png", gray.astype(np.uint16) * 257),
        save_image(tmp_path / "palette.png", Image.fromarray(gray).convert("P")),
        save_image(tmp_path / "rotated.png", np.rot90(gray), exif=exif),
        save_image(tmp_path / "broken_tag.png", gray, exif=b"Exif\0\0II*\0"),
    ):
        assert (read_rgb(path) == gray[..., None]).all(), path
    assert (
        read_rgb(save_image(tmp_path / "clear.png", np.zeros((4, 4, 4), np.uint8))) == 255
    ).all()


@pytest.mark.parametrize("name", ["a.ppm", "a.pgm", "a.png", "a.jpg"])
@pytest.mark.parametrize("length", [0, 5, 60])
def test_read_rgb_names_a_truncated_file(tmp_path, name, length):
    path = save_image(
        tmp_path / name, make_random_image()[..., 0] if name == "a.pgm" else make_random_image()
    )
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        read_rgb(path)


def test_letterbox_keeps_aspect_ratio_and_moves_box():
    square, box = Letterbox(16).resize_and_pad(np.full((16, 32, 3), 9, np.uint8), (0, 0, 0.5, 1))
    assert square[:, 0, 0].tolist() == [0] * 4 + [9] * 8 + [0] * 4 and box == (0, 0.25, 0.5, 0.75)
    assert Letterbox(16, 0.25).resize_and_pad(make_random_image(32, 32), (0.25, 0.25, 0.5, 0.75))[
        1
    ] == (
        0,
        0,
        0.5,
        1,
    )


@pytest.mark.parametrize("background", ["white", "black"])
def test_masks_are_the_outline_in_the_box(background):
    canvas = Image.new("RGB", (140, 120), background)
    canvas.paste(sign := draw_sign("warning", "T"), (30, 10), sign)
    prototypes = build_prototypes({"t": np.asarray(canvas)}, 32)
    assert prototypes.outlines.mean() == pytest.approx(0.5, abs=0.03)
    assert (prototypes.images[0, :, 0, 0] == 255).all()
    box = torch.tensor([[0.5, 0, 1, 0.5]])
    mask = SignSamples(prototypes.images, torch.tensor([0]), box, box[0, :1]).compute_masks(
        prototypes
    )[0, 0]
    assert mask[13, 24] > 0.9 and mask[1, 18] == 0 and mask[18:].sum() + mask[:, :14].sum() == 0


@pytest.mark.parametrize("seed", range(3))
def test_split_by_track_assigns_each_track_to_one_split(seed):
    tracks = torch.arange(23).repeat(3)
    labels = torch.bucketize(tracks, torch.tensor([0, 2]))  # classes of 1, 2 and 20 tracks
    splits = split_by_track(SignSamples(tracks, labels, tracks, tracks), [0.2, 0.1], seed)
    assert sum(len(split.tracks.unique()) for split in splits) == 23
    counts = [(split.labels.bincount(minlength=3) // 3).tolist() for split in splits]
    assert counts == [[1, 1, 14], [0, 1, 4], [0, 0, 2]]
