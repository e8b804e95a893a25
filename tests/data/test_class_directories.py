from pathlib import Path

from mmseg_advstyle.data.class_directories import read_class_directories


def test_read_class_directories_lists_sorted_images_and_notes_skipped_ones():
    for name in ("Bee/2.png", "Bee/a/1.JPG", "ant/1.png", "Old_Data/1.png", "docs/a.txt", "x.png"):
        Path("root", name).parent.mkdir(parents=True, exist_ok=True)
        Path("root", name).touch()
    images, notes = read_class_directories(Path("root"), exclude=["old data", "absent"])
    assert list(images) == ["ant", "Bee"]
    assert images["Bee"] == {"2.png": "root/Bee/2.png", "a/1.JPG": "root/Bee/a/1.JPG"}
    assert notes == ["skipped 1 images in no class directory: x.png, ..."]
