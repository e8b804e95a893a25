import pytest

from mmseg_advstyle.data.holdout import select_validation_keys


@pytest.mark.parametrize(
    "pattern",
    [
        "site{video}/{frame}",
        "clip{video}_{frame:03}",
        "{frame:04x}{video:04x}-clip{video}_{frame}",
        "clip{video}_mp4-{frame}_jpg.rf.{frame}a{video}f",
    ],
)
def test_select_validation_keys_holds_out_whole_videos(pattern):
    videos = {pattern.format(video=v, frame=f): v for v in range(10) for f in range(12)}
    keys, _ = select_validation_keys(sorted(videos), 0.2, {})
    assert len(keys) == 24 and len({videos[key] for key in keys}) == 2


def test_select_validation_keys_holds_out_the_end_of_a_single_video():
    keys, _ = select_validation_keys(sorted(f"frame{index}" for index in range(20)), 0.2, {})
    assert keys == ["frame16", "frame17", "frame18", "frame19"]


def test_select_validation_keys_keeps_each_class_in_training():
    classes = {f"{name}/{index}": [name] for name in "abcde" for index in range(10)}
    keys, _ = select_validation_keys(list(classes), 0.2, classes)
    assert keys == [f"{name}/{index}" for name in "abcde" for index in (8, 9)]
